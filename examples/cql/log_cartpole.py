"""Something to learn from: CartPole under a coin toss. Usage: python log_cartpole.py FILE.jsonl [STEPS]"""

import json
import sys
from pathlib import Path

import gymnasium


def main(path: Path, steps: int) -> None:
    env = gymnasium.make("CartPole-v1")
    env.action_space.seed(0)
    obs, _ = env.reset(seed=0)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as log:
        for _ in range(steps):
            row = {"obs": obs.tolist(), "action": int(env.action_space.sample())}
            obs, reward, terminated, truncated, _ = env.step(row["action"])
            row |= {"reward": reward, "terminated": terminated, "truncated": truncated, "next_obs": obs.tolist()}
            print(json.dumps(row), file=log)
            if terminated or truncated:
                obs, _ = env.reset()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 10_000)
