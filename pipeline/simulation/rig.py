"""The whole loop in one process, with a Gymnasium environment standing in for the rig."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from slowloop.contract import keys
from slowloop.contract.gym_envs import mask_of, require_same_spaces
from slowloop.contract.policy import Policy
from slowloop.contract.spaces import to_plain
from slowloop.pipeline.ingest import ingest
from slowloop.pipeline.learning.readiness import readiness
from slowloop.pipeline.problems import FileRefusedError
from slowloop.pipeline.simulation.evaluation import GuardedActions
from slowloop.pipeline.training import TrainReport, train
from slowloop.pipeline.workspace import Workspace


@dataclass(frozen=True)
class Round:
    real_steps: int  # Played so far.
    policy: Policy  # The one that is current after this round.
    report: TrainReport


class SimulatedRig:
    """Like a real rig, it carries an episode on from one round to the next, whatever the policy."""

    def __init__(self, env: Any, seed: int, source: str = "stand-in") -> None:
        self._env, self._source = env, source
        self._generator = np.random.default_rng([seed, 1])
        self._obs, self._info = env.reset(seed=seed)
        self._state: Any = None
        self._last_sent: Any = None
        self._episode = self._step = self.steps_played = 0

    def play(self, policy: Policy, count: int, unit: str = "steps") -> bytes:
        """JSON Lines for this many steps or episodes."""
        rows: list[dict[str, Any]] = []
        first_episode, guarded = self._episode, GuardedActions(policy, self._last_sent)
        while (len(rows) if unit == "steps" else self._episode - first_episode) < count:
            rows.append(self._take_step(policy, guarded))
        self._last_sent = guarded.previous
        rows[-1].setdefault("next_obs", to_plain(self._obs))
        return msgspec.json.Encoder().encode_lines(rows)

    def _take_step(self, policy: Policy, guarded: GuardedActions) -> dict[str, Any]:
        mask = mask_of(self._info)
        row = {"source": self._source, "episode": self._episode, "step": self._step, "obs": to_plain(self._obs)}
        if mask is not None:
            row["action_mask"] = to_plain(mask)
        if self._state is not None:
            row["state"] = to_plain(self._state.ravel())
        action, self._state = policy.step(self._obs, True, mask=mask, state=self._state, generator=self._generator)
        row |= {"action": to_plain(action), "policy_version": policy.version}
        sent = guarded(self._obs, action)
        if sent is not action:
            row["applied_action"] = to_plain(sent)
        self._obs, reward, terminated, truncated, self._info = self._env.step(sent)
        row |= {"reward": float(reward), "terminated": bool(terminated), "truncated": bool(truncated)}
        self._step, self.steps_played = self._step + 1, self.steps_played + 1
        if terminated or truncated:
            row["next_obs"] = to_plain(self._obs)
            self._obs, self._info = self._env.reset()
            self._episode, self._step, self._state = self._episode + 1, 0, None
            guarded.previous = None
        return row


def simulate(workspace: Workspace, env: Any, *, seed: int, lag: int = 0) -> Iterator[Round]:
    """Round after round without end: play, upload, ingest, train. The rig stays `lag` versions behind."""
    require_same_spaces(env, workspace.experiment.observation, workspace.experiment.action)
    rig, policies = SimulatedRig(env, seed), [Policy.load(workspace.store)]
    while True:
        ready = readiness(workspace)
        data = rig.play(policies[0], ready.needed, ready.unit)
        workspace.store.write(f"{keys.INBOX}/stand-in/{rig.steps_played:012d}.jsonl", data)
        for record in ingest(workspace).with_outcome("quarantined"):
            raise FileRefusedError(record.key, record.problems)
        report = train(workspace)
        policies = [*policies, Policy.load(workspace.store)][-lag - 1 :]
        yield Round(rig.steps_played, policies[-1], report)
