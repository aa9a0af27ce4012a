"""What a rig pays for an action, beside Stable-Baselines3's load and predict on a network of the same size.

python -m benchmarks.collector_speed
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

TASKS = {"CartPole-v1": [0.01, -0.02, 0.03, 0.0], "Pendulum-v1": [0.6, 0.8, -0.5]}
PEER = "Stable-Baselines3"

_PEER_START = """
import json, sys
import numpy as np
from stable_baselines3 import PPO
print(PPO.load(sys.argv[1], device="cpu").predict(np.float32(json.loads(sys.argv[2])))[0], flush=True)
"""
_OUR_START = """
import json, sys
from slowloop.collector import Collector
print(Collector(sys.argv[1], sys.argv[2]).act(json.loads(sys.argv[3]), reward=0), flush=True)
"""


def prepare(folder: Path, env_id: str) -> None:
    from stable_baselines3 import PPO

    from slowloop.cli.main import main as slowloop

    PPO("MlpPolicy", env_id, device="cpu").save(folder / "model.zip")
    slowloop(["init", str(folder / "store"), "--env", env_id])


def call_times(folder: Path, env_id: str, repeats: int) -> dict[str, float]:
    """CPU seconds a call. For `act`, which waits for the disk, seconds on the clock."""
    import numpy as np
    from stable_baselines3 import PPO

    from slowloop.collector import Collector

    model, obs = PPO.load(folder / "model.zip", device="cpu"), np.float32(TASKS[env_id])
    with Collector(folder / "store", folder / "warm") as rig:
        calls: dict[str, tuple[Callable[[], object], Callable[[], float]]] = {
            "predict, deterministic": (lambda: model.predict(obs, deterministic=True), time.process_time),
            "peek": (lambda: rig.peek(obs), time.process_time),
            "predict, sampling": (lambda: model.predict(obs), time.process_time),
            "peek, exploring": (lambda: rig.peek(obs, explore=True), time.process_time),
            "act": (lambda: rig.act(obs, reward=0), time.perf_counter),
        }
        rounds = [
            {name: timeit.timeit(call, timer=clock, number=500) / 500 for name, (call, clock) in calls.items()}
            for _ in range(repeats)
        ]
    return {name: min(each[name] for each in rounds) for name in calls}


def cold_start(command: list[str]) -> tuple[float, float, float]:
    """Seconds until the action is printed, and the whole process's CPU seconds and peak megabytes."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        printed, seconds = process.stdout.readline(), time.perf_counter() - started
        _, status, usage = os.wait4(process.pid, 0)
    if status or not printed:
        raise SystemExit(f"{command} failed.")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def elsewhere(function: str, folder: Path, *arguments: object) -> str:
    """This process stays small, because a child's peak memory starts from its parent's."""
    call = f"{function}(Path(sys.argv[1]), *{arguments!r})"
    code = f"from benchmarks.collector_speed import *; print(json.dumps({call}))"
    result = subprocess.run([sys.executable, "-c", code, folder], stdout=subprocess.PIPE, text=True, check=True)
    return result.stdout.splitlines()[-1]


def compare(folder: Path, env_id: str, repeats: int) -> None:
    elsewhere("prepare", folder, env_id)
    python, store, obs = sys.executable, str(folder / "store"), json.dumps(TASKS[env_id])
    flags = ["--workdir", str(folder / "shell"), "--obs", obs, "--reward", "0"]
    commands = {
        PEER: [python, "-c", _PEER_START, str(folder / "model.zip"), obs],
        "Collector": [python, "-c", _OUR_START, store, str(folder / "python"), obs],
        "slowloop act": [python, "-m", "slowloop.cli", "act", store, *flags],
    }
    rounds = [{name: cold_start(command) for name, command in commands.items()} for _ in range(repeats)]
    best = {name: [min(column) for column in zip(*(each[name] for each in rounds), strict=True)] for name in commands}
    print(f"\n{env_id}\n  {'cold start':<24}{'to the action':>20}{'CPU':>20}{'memory':>10}")
    for name, (seconds, cpu, megabytes) in best.items():
        times = (f"{own:.2f} s ({peer / own:.1f}x)" for own, peer in zip((seconds, cpu), best[PEER], strict=False))
        print(f"  {name:<24}" + "".join(f"{text:>20}" for text in times) + f"{megabytes:>7.0f} MB")
    calls = json.loads(elsewhere("call_times", folder, env_id, repeats))
    for ours, peer in (("peek", "predict, deterministic"), ("peek, exploring", "predict, sampling")):
        ratio = calls[peer] / calls[ours]
        print(f"  {ours:<24}{calls[ours] * 1e6:.0f} us, against {calls[peer] * 1e6:.0f} us for {peer} ({ratio:.1f}x)")
    print(f"  {'act, flushed to disk':<24}{calls['act'] * 1e3:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="the best of this many counts")
    repeats = parser.parse_args().repeats
    os.environ["OMP_NUM_THREADS"] = "1"
    for env_id in TASKS:
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(folder), env_id, repeats)


if __name__ == "__main__":
    main()
