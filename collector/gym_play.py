"""Play a Gymnasium environment as a collector would. Its steps are cheap, so they are not journalled one by one."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from slowloop.collector.actor import Actor
from slowloop.collector.published import RigSettings, offered, policy_for_episode
from slowloop.collector.rows import MAX_FILE_BYTES, Row, encode, make_row, pack, unique_source
from slowloop.contract import keys
from slowloop.contract.bundle import Bundle, Pointer
from slowloop.contract.errors import DataError, UsageError
from slowloop.contract.gym_envs import make_env, mask_of, require_same_spaces
from slowloop.contract.store import StoreLike, open_store


@dataclass(frozen=True)
class Collected:
    source: str
    policy_version: int
    steps: int
    returns: tuple[float, ...]  # Of the episodes that the environment ended.


def collect(store: StoreLike, env_id: str, steps: int, *, seed: int | None = None) -> Collected:
    """Upload exactly `steps` steps of the current policy. The same policy and seed give the same steps."""
    if steps < 1:
        raise UsageError(f"Collect at least 1 step, not {steps}.")
    opened = open_store(store)
    pointer = Pointer.read(opened)
    guards = RigSettings.from_yaml(opened.read_if_present(keys.SETTINGS)).guards
    actors = {ref: Actor(Bundle.read(opened, ref), guards) for ref in offered(pointer)}
    version = pointer.policy.version
    generator = np.random.default_rng(None if seed is None else [seed, version])
    # Names sort by version, seed and time, so the order of training does not hang on their random end.
    source = unique_source(f"collect-v{version}-{'' if seed is None else f's{seed}-'}{time.time_ns() // 10**6:x}")
    returns: list[float] = []
    lines: list[str] = []
    left, episode, sequence, size = steps, 0, 0, 0
    env = make_env(env_id)
    try:
        require_same_spaces(env, actors[pointer.policy].observation, actors[pointer.policy].action)
        while left:
            actor, total = actors[policy_for_episode(pointer, generator)], 0.0
            for step, columns in enumerate(_play(env, actor, generator, left, None if episode else seed)):
                if size > MAX_FILE_BYTES:
                    opened.write(*pack(source, sequence, lines))
                    lines, sequence, size = [], sequence + 1, 0
                lines.append(encode(make_row(source, episode, step, **columns)))
                size += len(lines[-1])
                total += columns.get("reward", 0.0)
            if not columns["interrupted"]:
                returns.append(total)
            left, episode = left - step, episode + 1
    finally:
        env.close()
        if lines:  # Also after Ctrl-C or a fault in the environment: what was played is kept.
            opened.write(*pack(source, sequence, lines))
    return Collected(source, version, steps, tuple(returns))


def _play(env: Any, actor: Actor, generator: np.random.Generator, limit: int, seed: int | None) -> Iterator[Row]:
    """One episode's steps, then its closing row."""
    obs, info = env.reset(seed=seed)
    state = previous = None
    for step in range(1, limit + 1):
        choice = actor.choose(actor.look(obs), generator, mask_of(info), state, previous)
        started, state, previous = time.time(), choice.next_state, choice.sent
        obs, reward, terminated, truncated, info = env.step(actor.for_user(choice.sent))
        if not np.isfinite(reward):
            raise DataError(f"The environment gave a reward of {reward}. Mend it to give finite ones.")
        interrupted = step == limit and not (terminated or truncated)
        ends = {"terminated": bool(terminated), "truncated": bool(truncated and not terminated) or interrupted}
        yield {**choice.columns, "reward": float(reward), **ends, "time": started}
        if terminated or truncated or interrupted:
            last = actor.look(obs)
            yield {
                "obs": last.plain if last.possible else None,
                **ends,
                "interrupted": interrupted,
                "time": time.time(),
            }
            return
