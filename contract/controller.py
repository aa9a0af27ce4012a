"""From an observation to the action that is sent: scaling, memory, the draw, then the guards.

Whatever acts with a policy in Python calls this. The C, MATLAB and ONNX exports are its only other forms.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slowloop.contract.bundle import Bundle
from slowloop.contract.distribution import ActionDistribution
from slowloop.contract.errors import DataError
from slowloop.contract.guards import Guards
from slowloop.contract.observations import CheckedObservation, ObservationChecker, batch_of_one
from slowloop.contract.policy import Policy
from slowloop.contract.spaces import Array, to_plain, to_user


@dataclass(slots=True)
class EpisodeState:
    """All that one step hands to the next. `EpisodeState()` starts an episode."""

    memory: Any = None  # A recurrent network's state.
    in_force: Array | None = None  # The action that the plant last got, as a batch of one.


@dataclass(slots=True)
class Decision:
    """Actions are batches of one."""

    observation: CheckedObservation
    chosen: Array  # By the policy, or by whoever acted in its place.
    sent: Array  # To the plant, after the guards.
    guard: str | None  # The setting that changed the action, if one did.
    distribution: ActionDistribution | None  # None unless the policy chose.
    memory: Array | None  # Before this step.
    mask: Any
    explored: bool | None  # None for someone else's action.


class Controller:
    """A policy behind its guards. It keeps no state, so one serves any number of episodes."""

    def __init__(self, bundle: Bundle, guards: Mapping[str, Any] | None = None) -> None:
        """`guards` replace those of the bundle, unless they are empty."""
        self.policy, self.version = Policy(bundle), bundle.version
        self.observation, self.action = self.policy.observation_space, self.policy.action_space
        self.guards = Guards.from_settings(guards or bundle.guards, self.observation, self.action)
        self.check = ObservationChecker(self.observation, self.guards).check
        self._memory_size = bundle.architecture.state_size

    def step(
        self,
        obs: Any,
        state: EpisodeState,
        generator: np.random.Generator | None = None,
        mask: Any = None,
    ) -> tuple[Decision, EpisodeState]:
        """A random draw if there is a generator, and otherwise the most likely action."""
        seen, guards = self.check(obs), self.guards
        memory = self.fitting(state.memory) if self._memory_size else None
        distribution: ActionDistribution | None
        if seen.is_moderate and seen.batch is not None:
            distribution = self.policy.batch_distribution(seen.batch, mask=mask, state=memory)
            chosen = distribution.choose(generator)
        elif (drawn := self._draw_if_finite(seen, memory, generator, mask)) is not None:
            distribution, chosen = drawn
        elif guards.fallback is not None:
            distribution, chosen, seen = None, guards.fallback, CheckedObservation(seen.batch, seen.given, True, False)
        else:
            raise DataError(f"Policy {self.version} gives no finite action for this observation. Check the sensor.")

        sent, guard = chosen, None
        if seen.trips_fallback and guards.fallback is not None:  # It outranks the limit on change.
            sent, guard = guards.fallback, "fallback_action"
        elif guards.max_change is not None and ((sent := guards.limit(chosen, state.in_force)) != chosen).any():
            guard = "max_action_change"
        decision = Decision(seen, chosen, sent, guard, distribution, memory, mask, generator is not None)
        return decision, EpisodeState(distribution.next_state if distribution else memory, sent)

    def record_external_action(
        self, obs: Any, action: Any, state: EpisodeState, mask: Any = None
    ) -> tuple[Decision, EpisodeState]:
        """Someone else acts. The policy still sees the observation, so that its memory has no hole."""
        seen, sent, memory = self.check(obs), self.checked_action(action), self.fitting(state.memory)
        decision = Decision(seen, sent, sent, None, None, memory, mask, None)
        if self._memory_size and seen.batch is not None:
            memory = self.policy.batch_distribution(seen.batch, state=memory).next_state
        return decision, EpisodeState(memory, sent)

    def columns(self, decision: Decision) -> dict[str, Any]:
        """The step as a trajectory file records it."""
        seen, chosen, layout = decision.observation, decision.chosen, self.policy.layout
        columns = {"obs": seen.plain(self.observation), "action": self.plain(chosen), "train": seen.is_possible}
        if decision.mask is not None:
            allowed = self.policy.checked_mask(decision.mask, 1)[0]
            # A mask does not bind an operator or the fallback, but ingest refuses a row that goes against its own.
            if allowed[layout.split(chosen)[1][0] + [part.start for part in layout.logit_slices]].all():
                columns["action_mask"] = allowed.tolist()
        if decision.memory is not None:
            columns["state"] = decision.memory.tolist()
        if decision.explored is None:
            return columns | {"policy_version": None}
        columns |= {"policy_version": self.version, "explore": decision.explored}
        if decision.distribution:
            columns["logp"] = float(decision.distribution.log_prob(chosen)[0])
        if decision.guard:
            columns["applied_action"] = self.plain(decision.sent)
        return columns

    def final_observation(self, obs: Any) -> Any:
        """As an episode's closing row records it: None if it cannot be trained on."""
        seen = self.check(obs)
        return seen.plain(self.observation) if seen.is_possible else None

    def fitting(self, memory: Any) -> Array | None:
        """An episode's memory, or the initial one where the episode began under another kind of network."""
        if not self._memory_size:
            return None
        fits = memory is not None and np.size(memory) == self._memory_size
        return np.asarray(memory, np.float64).ravel() if fits else np.zeros(self._memory_size)

    def checked_action(self, action: Any) -> Array:
        return batch_of_one(self.action, action, "action")

    def for_user(self, action: Array) -> Any:
        return to_user(self.action, action, single=True)

    def plain(self, action: Array) -> Any:
        return to_plain(self.for_user(action))

    def _draw_if_finite(
        self, seen: CheckedObservation, memory: Array | None, generator: np.random.Generator | None, mask: Any
    ) -> tuple[ActionDistribution, Array] | None:
        """None if the observation cannot be read, or makes the network overflow."""
        if seen.batch is None:
            return None
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                distribution = self.policy.batch_distribution(seen.batch, mask=mask, state=memory)
                chosen = distribution.choose(generator)
                return (distribution, chosen) if math.isfinite(distribution.log_prob(chosen)[0]) else None
        except OverflowError:
            return None
