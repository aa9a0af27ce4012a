"""Read, act and write on a fixed period."""

import asyncio
import logging
import math
import time

import numpy as np

from slowloop.collector.opcua.nodes import LOST, Nodes, session
from slowloop.collector.rig import Collector
from slowloop.contract.errors import SlowloopError, UsageError
from slowloop.contract.settings import Experiment
from slowloop.contract.spaces import Box

_STALE_PERIODS, _LEAST_STALE_SECONDS = 10, 5.0
_LONGEST_RETRY_SECONDS = 10.0
_HEARTBEAT_WRAP = 32_768  # So that it fits an Int16.

logger = logging.getLogger(__name__)


class Cycle:
    def __init__(self, rig: Collector, experiment: Experiment, *, write: bool) -> None:
        if experiment.opcua is None or experiment.reward_formula is None:
            raise UsageError("`connect` needs `opcua` and `reward_formula` in experiment.yaml. See docs/opcua.md.")
        self._rig, self._settings, self._write = rig, experiment.opcua, write
        self._applied = self._settings.applied or self._settings.action
        for key, nodes, space in (
            ("observation", self._settings.observation, experiment.observation),
            ("action", self._settings.action, experiment.action),
            ("applied", self._applied, experiment.action),
        ):
            if not isinstance(space, Box) or space.shape != (len(nodes),):
                raise UsageError(f"opcua.{key} lists {len(nodes)} nodes, so its space must be a box of that shape.")
        # A server stamps a value when it changes, and these may rightly rest for days.
        references = np.ravel((experiment.guards.trim or {}).get("of", []))
        resting = {experiment.observed(name).at for name in (*experiment.signals.setpoints, *references)}
        limit = self._settings.stale_after or max(_STALE_PERIODS * self._settings.every, _LEAST_STALE_SECONDS)
        self._oldest = [math.inf if at in resting else limit for at in range(len(self._settings.observation))]
        self._after_gap, self._drove, self._said, self.steps = True, False, "", 0

    async def run(self, steps: int | None = None) -> None:
        """Until it has recorded that many, or for ever."""
        settings = self._settings
        read = [*settings.observation, *self._applied, *filter(None, [settings.enable])]
        while steps is None or self.steps < steps:
            try:
                async with session(settings) as nodes:
                    await nodes.require([*read, *settings.action, *filter(None, [settings.heartbeat])])
                    await self._keep_time(nodes, read, steps)
            except LOST as error:
                self._cut(f"No contact with {settings.url} ({str(error) or type(error).__name__}). Trying again.")
                await asyncio.sleep(min(settings.every, _LONGEST_RETRY_SECONDS))

    async def _keep_time(self, nodes: Nodes, read: list[str], steps: int | None) -> None:
        due = time.monotonic()
        while steps is None or self.steps < steps:
            await asyncio.sleep(due - time.monotonic())
            if time.monotonic() > due + self._settings.every:
                self._cut("A period was missed, so a new episode begins.")
                due = time.monotonic()
            await self._step(nodes, read)
            due += self._settings.every

    async def _step(self, nodes: Nodes, read: list[str]) -> None:
        settings, readings = self._settings, await nodes.read(read)
        seen = (readings[name] for name in settings.observation)
        obs = [each.value if each.age <= oldest else math.nan for each, oldest in zip(seen, self._oldest, strict=True)]
        applied = [readings[name].value for name in self._applied]
        is_enabled = settings.enable is None or readings[settings.enable].value > 0
        drives = self._write and is_enabled and not self._rig.in_shadow
        # What was sent a period ago has held since, so it is read back now.
        feedback = applied if self._drove and drives and np.isfinite(applied).all() else None
        try:
            if drives:
                action = self._rig.act(obs, applied_action=feedback, time=time.time(), new_episode=self._after_gap)
            else:
                self._rig.log_action(obs, applied, time=time.time(), new_episode=self._after_gap)
        except SlowloopError as error:
            self._cut(f"Nothing is written or recorded: {error}")
            return
        self._after_gap, self._drove, self.steps = False, drives, self.steps + 1
        if drives:
            await nodes.write(settings.action, action.tolist())
            if settings.heartbeat:  # Only beside a fresh action, so that the PLC never trusts an old one.
                await nodes.write([settings.heartbeat], [self.steps % _HEARTBEAT_WRAP])
        faulty = [name for name, value in zip(settings.observation, obs, strict=True) if math.isnan(value)]
        self._say(self._doing(is_enabled) + (f" Bad or stale, so hidden: {', '.join(faulty)}." if faulty else ""))

    def _doing(self, is_enabled: bool) -> str:
        if self._drove:
            return "The policy acts."
        why = "there is no --write" if not self._write else "in shadow" if is_enabled else "the enable node is off"
        return f"Only recording: {why}."

    def _cut(self, why: str) -> None:
        self._rig.abandon_episode()
        self._after_gap, self._drove = True, False
        self._say(why)

    def _say(self, state: str) -> None:
        if state != self._said:
            logger.info("%s %s", time.strftime("%Y-%m-%d %H:%M:%S"), state)
        self._said = state
