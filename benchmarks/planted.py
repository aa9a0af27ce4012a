"""Files as a user's own logger would write them, correct or with one planted mistake."""

import copy
import csv
import io
from collections.abc import Callable
from typing import Any

import numpy as np

from slowloop.contract.policy import Policy
from slowloop.contract.spaces import to_plain

Rows = list[dict[str, Any]]


def play(env: Any, policy: Policy, count: int, generator: np.random.Generator, *, explore: bool = True) -> Rows:
    """Each row has `logp` for the raw draw, and `next_obs` where its episode ends."""
    obs, rows, episode, step, state = env.reset(seed=int(generator.integers(2**31)))[0], [], 0, 0, None
    for _ in range(count):
        distribution = policy.distribution(obs, state=state)
        drawn = distribution.sample(generator) if explore else distribution.mode()
        action, state = policy.layout.clip(drawn)[0], distribution.next_state
        row = {"episode": episode, "step": step, "obs": to_plain(obs), "action": to_plain(action)}
        row |= {"logp": float(distribution.log_prob(drawn)[0]), "policy_version": policy.version}
        obs, reward, terminated, truncated, _ = env.step(action)
        row |= {"reward": float(reward), "terminated": bool(terminated), "truncated": bool(truncated)}
        row["after"], step = to_plain(obs), step + 1
        if terminated or truncated:
            obs, episode, step, state = env.reset()[0], episode + 1, 0, None
            row |= {"next_obs": row["after"], "after_reset": to_plain(obs)}
        rows.append(row)
    return rows


def as_csv(rows: Rows, *, logp: bool = False, style: str = ".7g") -> bytes:
    """`style` formats every float."""
    flat = []
    for row in rows:
        cells = {}
        for name, value in row.items():
            if name not in ("after", "after_reset") and (logp or name != "logp"):
                items = (
                    {f"{name}_{at}": item for at, item in enumerate(value)}
                    if isinstance(value, list)
                    else {name: value}
                )
                cells |= {key: format(item, style) if isinstance(item, float) else item for key, item in items.items()}
        flat.append(cells)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for cells in flat for name in cells)))
    writer.writeheader()
    writer.writerows(flat)
    return text.getvalue().encode()


def logged_after_the_step(rows: Rows) -> Rows:
    return [{name: value for name, value in row.items() if name != "next_obs"} | {"obs": row["after"]} for row in rows]


def actions_moved(rows: Rows, by: int) -> Rows:
    """Each row gets the action of the row `by` further down."""
    return [row | {"action": rows[(at + by) % len(rows)]["action"]} for at, row in enumerate(rows)]


def observations_changed(rows: Rows, change: Callable[[list[float]], Any]) -> Rows:
    return [row | {key: to_plain(change(row[key])) for key in ("obs", "next_obs") if key in row} for row in rows]


def scaled(rows: Rows, channel: int, factor: float, offset: float = 0.0) -> Rows:
    return observations_changed(
        rows, lambda obs: [x * factor + offset if at == channel else x for at, x in enumerate(obs)]
    )


def swapped(rows: Rows, first: int, second: int) -> Rows:
    places = {first: second, second: first}
    return observations_changed(rows, lambda obs: [obs[places.get(at, at)] for at in range(len(obs))])


def relabelled(rows: Rows, version: int) -> Rows:
    return [row | {"policy_version": version} for row in rows]


def reset_as_final(rows: Rows) -> Rows:
    return [row | {"next_obs": row["after_reset"]} if "next_obs" in row else row for row in rows]


def limit_as_termination(rows: Rows) -> Rows:
    return [row | {"terminated": row["terminated"] or row["truncated"], "truncated": False} for row in rows]


class Stuck:
    """An environment whose sensor keeps its last reading from some step on. The policy sees what is logged."""

    def __init__(self, env: Any, channel: int, from_step: int) -> None:
        self._env, self._channel, self._left, self._held = env, channel, from_step, 0.0

    def reset(self, **options: Any) -> tuple[Any, ...]:
        return self._read(*self._env.reset(**options))

    def step(self, action: Any) -> tuple[Any, ...]:
        self._left -= 1
        return self._read(*self._env.step(action))

    def _read(self, obs: Any, *rest: Any) -> tuple[Any, ...]:
        obs = copy.copy(obs)
        self._held = obs[self._channel] if self._left >= 0 else self._held
        obs[self._channel] = self._held
        return obs, *rest
