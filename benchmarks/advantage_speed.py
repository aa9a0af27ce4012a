"""Advantages and value targets for a million steps, beside TorchRL's vectorised GAE. One thread, float32."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torchrl.objectives.value.functional import vec_generalized_advantage_estimate

from slowloop.ppo_core.advantages import estimate_advantages

STEPS, GAMMA, LAMBDA, REPEATS = 1_000_000, 0.99, 0.95, 7


def cpu_seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    torch.set_num_threads(1)
    generator = np.random.default_rng(0)
    reward, value = generator.standard_normal((2, STEPS), np.float32)
    shapes = {
        "one episode": np.zeros(STEPS, bool),
        "1,000 equal episodes": np.arange(1, STEPS + 1) % 1000 == 0,
        "episodes of 50 to 350 steps": np.isin(np.arange(STEPS), np.cumsum(generator.integers(50, 351, STEPS // 50))),
    }
    print("| 1,000,000 steps as | slowloop, ms | TorchRL, ms | ratio |\n|---|---|---|---|")
    for name, ends in shapes.items():
        ends[-1] = True
        ours = partial(
            estimate_advantages, reward, value, ends, np.ones(STEPS, bool), discount=GAMMA, gae_lambda=LAMBDA
        )
        columns = [torch.tensor(column)[None, :, None] for column in (value, np.roll(value, -1), reward, ends)]
        theirs = partial(vec_generalized_advantage_estimate, GAMMA, LAMBDA, *columns)
        np.testing.assert_allclose(ours()[0], theirs()[0].numpy().ravel(), atol=1e-3)
        own, peer = np.min([[cpu_seconds(ours), cpu_seconds(theirs)] for _ in range(REPEATS)], axis=0)
        print(f"| {name} | {1000 * own:.1f} | {1000 * peer:.1f} | {peer / own:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
