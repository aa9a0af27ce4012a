"""What guards and memory add to one `peek`, beside the plain path, in mid-episode.

python -m benchmarks.peek_speed
"""

import contextlib
import functools
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np

from slowloop.collector import Collector
from slowloop.pipeline.creation import create_experiment

SPACES = {
    "observation": {"type": "box", "names": ["outlet", "setpoint", "flow", "pi_output"], "low": 0, "high": 200},
    "action": {"type": "box", "names": ["valve"], "low": 0, "high": 100},
}
TRIM = {"guards": {"trim": {"of": "pi_output", "by": 10}}}
HISTORY = {"network": {"history": 8}}
CASES: dict[str, dict[str, Any]] = {
    "plain": {},
    "rate limit and fallback": {"guards": {"max_action_change": 5, "initial_action": 30, "fallback_action": 0}},
    "trim": TRIM,
    "history of 8": HISTORY,
    "gru": {"network": {"recurrent": "gru"}},
    "lstm": {"network": {"recurrent": "lstm"}},
    "trim and history": TRIM | HISTORY,
}
OBS = np.float32([62, 60, 11, 40])
CALLS, REPEATS = 200, 50


def rig_in_mid_episode(folder: Path, settings: dict[str, Any]) -> Collector:
    create_experiment(folder / "store", SPACES | settings)
    rig = Collector(folder / "store", folder / "rig")
    for step in range(20):
        rig.act(OBS, 0.0 if step else None)
    return rig


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        rigs = [stack.enter_context(rig_in_mid_episode(Path(folder, name), case)) for name, case in CASES.items()]
        timers = [timeit.Timer(functools.partial(rig.peek, OBS), timer=time.process_time) for rig in rigs]
        best = np.min([[timer.timeit(CALLS) / CALLS for timer in timers] for _ in range(REPEATS)], axis=0)
    for name, seconds in zip(CASES, best, strict=True):
        print(f"{name:<26}{seconds * 1e6:>5.0f} us{seconds / best[0]:>7.2f}x")


if __name__ == "__main__":
    main()
