"""Made-up rollouts for any spaces, played by the numpy policy as a collector would."""

import numpy as np

from slowloop.contract import Policy
from slowloop.contract.bundle import Bundle
from slowloop.contract.settings.experiment import Experiment
from slowloop.contract.spaces import Box, leaf_values, leaves, zeros
from slowloop.ppo_core.learner import Learner
from slowloop.ppo_core.rollout import Rollout
from slowloop.ppo_core.start import initial_policy

VECTOR = {"type": "box", "shape": [3]}
IMAGE = {"type": "box", "shape": [14, 16, 3], "dtype": "uint8", "low": 0, "high": 255}
OBSERVATIONS = {
    "vector": VECTOR,
    "discrete": {"type": "discrete", "n": 5, "start": 2},
    "image": IMAGE,
    "dict": {
        "type": "dict",
        "spaces": {"camera": IMAGE, "gauges": VECTOR, "mode": {"type": "multi_discrete", "nvec": [2, 3]}},
    },
}
VALVES = {"type": "box", "shape": [2], "low": [0, -1], "high": [100, 1]}
ACTIONS = {
    "box": VALVES,
    "discrete": {"type": "discrete", "n": 3, "start": -1},
    "multi_discrete": {"type": "multi_discrete", "nvec": [3, 2]},
    "multi_binary": {"type": "multi_binary", "n": 3},
    "dict": {"type": "dict", "spaces": {"gear": {"type": "discrete", "n": 3}, "valves": VALVES}},
}
QUICK = {"epochs": 2, "critic_warmup": 1, "critic_passes": 1, "minibatch": 64}


def experiment_of(observation="vector", action="box", ppo=None, **settings):
    return Experiment(
        observation=OBSERVATIONS[observation] if isinstance(observation, str) else observation,
        action=ACTIONS[action] if isinstance(action, str) else action,
        ppo=QUICK | (ppo or {}),
        **settings,
    )


def random_policy(experiment, seed=0):
    """As a trained policy would be: every weight and statistic matters."""
    architecture, tensors = initial_policy(experiment)
    generator = np.random.default_rng(seed)
    for name, tensor in tensors.items():
        if not name.startswith("action."):
            tensor += generator.uniform(-1, 1, tensor.shape) * (0.2 if name.startswith(("head", "obs")) else 0.05)
    return architecture, tensors


def learner_of(policy, seed=0):
    return Learner.restore(*policy, None, seed=seed)


def random_observations(space, count, generator):
    batch = zeros(space, count)
    for path, leaf in leaves(space):
        values = leaf_values(batch, path)
        if not isinstance(leaf, Box):
            values[...] = (generator.integers(leaf.counts, size=(count, leaf.size)) + leaf.starts).reshape(values.shape)
        else:
            values[...] = (
                generator.integers(256, size=values.shape) if leaf.is_image else generator.normal(size=values.shape)
            )
    return batch


def play(behaviours, lengths=(23, 1, 40, 17), seed=0, *, masks=False, obs=None):
    """Episodes that end terminated and truncated by turns; the versions take equal shares of the rows.

    Returns the rollout, the numpy policy's log-probability of each action, and the state before each row.
    """
    generator = np.random.default_rng(seed)
    policies = [Policy(Bundle(version, *policy)) for version, policy in behaviours.items()]
    layout, count = policies[0].layout, sum(lengths)
    obs = random_observations(policies[0].observation_space, count, generator) if obs is None else obs
    last = np.cumsum(lengths) - 1
    followed, terminated, trains = np.ones(count, bool), np.zeros(count, bool), np.ones(count, bool)
    followed[last], terminated[last[::2]], trains[last[1::2]] = False, True, False
    mask = None
    if masks and layout.logit_count:
        mask = generator.random((count, layout.logit_count)) < 0.6
        mask[:, [part.start for part in layout.logit_slices]] = True
    action, log_prob, versions = zeros(layout.space, count), np.zeros(count), np.zeros(count, np.int32)
    states, state = [], None
    for row in range(count):
        policy = policies[row * len(policies) // count]
        size = policy.bundle.architecture.state_size
        states.append(state[0] if state is not None and state.size == size else np.zeros(size))
        here = slice(row, row + 1)
        distribution = policy.batch_distribution(obs[here], mask=None if mask is None else mask[row], state=states[-1])
        drawn = distribution.sample(generator)
        action[here] = layout.clip(drawn) if row % 2 else drawn  # Loggers keep either.
        log_prob[row], versions[row] = distribution.log_prob(action[here])[0], policy.version
        state = distribution.next_state if followed[row] else None
    versions[~trains] = -1
    rollout = Rollout(obs, action, generator.normal(size=count), terminated, followed, trains, trains, versions, mask)
    return rollout, log_prob, states


def assert_same_tensors(found, expected, tolerance=0.0):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=tolerance, atol=tolerance, err_msg=name)
