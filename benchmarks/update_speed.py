"""Samples a second of one update, beside Stable-Baselines3's `PPO.train`.

Both get the same network, data, minibatches and epochs, on one thread. slowloop's time also covers what the peer
does while it collects: the observation statistics, the log-probabilities, the values and the advantages.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from threadpoolctl import threadpool_limits

from slowloop.contract.settings.experiment import Experiment
from slowloop.ppo_core.learner import Learner
from slowloop.ppo_core.rollout import Rollout
from slowloop.ppo_core.start import initial_policy
from slowloop.ppo_core.update import update

FEATURES, ACTIONS, EPISODE_STEPS = 17, 6, 256


class Workload(NamedTuple):
    steps: int
    width: int
    minibatch: int
    epochs: int


WORKLOADS = {
    "small": Workload(2048, 64, 64, 10),
    "large": Workload(65_536, 256, 4096, 10),
    "large, small minibatches": Workload(65_536, 256, 64, 2),
}


class _Spaces(gymnasium.Env[Any, Any]):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (FEATURES,))
    action_space = gymnasium.spaces.Box(-1, 1, (ACTIONS,))


def made_up_rollout(steps: int) -> Rollout:
    generator, everything = np.random.default_rng(0), np.ones(steps, bool)
    obs, action = (generator.standard_normal((steps, width), np.float32) for width in (FEATURES, ACTIONS))
    ends = np.arange(1, steps + 1) % EPISODE_STEPS == 0
    return Rollout(obs, action, generator.normal(size=steps), ends, ~ends, everything, everything, np.zeros(steps, int))


def slowloop_update(workload: Workload, rollout: Rollout) -> Callable[[], object]:
    settings = {
        "observation": {"type": "box", "shape": [FEATURES]},
        "action": {"type": "box", "shape": [ACTIONS], "low": -1, "high": 1},
        "start": {"spread": 1},
        "network": {"hidden": [workload.width] * 2},
        "ppo": {"preset": "classic", "minibatch": workload.minibatch, "epochs": workload.epochs},
    }
    experiment = Experiment.model_validate(settings)
    policy = initial_policy(experiment)
    learner = Learner.restore(*policy, None, seed=0)
    return lambda: update(learner, rollout, {0: policy}, experiment.ppo, seed=0)


def peer_update(workload: Workload, rollout: Rollout) -> Callable[[], object]:
    sizes = {"n_steps": workload.steps, "batch_size": workload.minibatch, "n_epochs": workload.epochs}
    model = PPO("MlpPolicy", _Spaces(), policy_kwargs={"net_arch": [workload.width] * 2}, seed=0, device="cpu", **sizes)
    model.set_logger(Logger(None, []))
    buffer = model.rollout_buffer
    with torch.no_grad():
        value, log_prob, _ = model.policy.evaluate_actions(torch.tensor(rollout.obs), torch.tensor(rollout.action))
    buffer.observations[:, 0], buffer.actions[:, 0], buffer.rewards[:, 0] = rollout.obs, rollout.action, rollout.reward
    buffer.values[:], buffer.log_probs[:, 0], buffer.episode_starts[1:, 0] = value, log_prob, rollout.terminated[:-1]
    buffer.compute_returns_and_advantage(torch.zeros(1), np.ones(1, bool))
    buffer.full = True
    return model.train


def bare_products(workload: Workload, _: Rollout) -> Callable[[], object]:
    """The hidden layers' matrix products and nothing else, on rows that stay in the cache. No update does with less."""
    rows, width, generator = min(workload.minibatch, 512), workload.width, np.random.default_rng(0)
    obs, (hidden, slope) = generator.random((rows, FEATURES), np.float32), np.empty((2, rows, width), np.float32)
    (first, first_slope), (second, second_slope) = (
        generator.random((2, n, width), np.float32) for n in (FEATURES, width)
    )

    def work() -> None:
        for _ in range(2 * workload.epochs * workload.steps // rows):  # The actor's and the critic's.
            np.dot(np.dot(obs, first, out=hidden), second, out=slope)
            np.dot(hidden.T, slope, out=second_slope)
            np.dot(obs.T, np.dot(slope, second, out=hidden), out=first_slope)

    return work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    threadpool_limits(1)
    torch.set_num_threads(1)
    print("| workload | slowloop, samples/s | Stable-Baselines3, samples/s | ratio | limit |\n|---|---|---|---|---|")
    for name in options.workloads:
        workload = WORKLOADS[name]
        rollout, best = (
            made_up_rollout(workload.steps),
            dict.fromkeys((slowloop_update, peer_update, bare_products), np.inf),
        )
        for prepare in list(best) * options.repeats:
            work = prepare(workload, rollout)
            start = time.process_time()
            work()
            best[prepare] = min(best[prepare], time.process_time() - start)
        ours, theirs, most = (workload.steps * workload.epochs / seconds for seconds in best.values())
        print(f"| {name} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f}x | {most / theirs:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
