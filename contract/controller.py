"""From an observation to the action that is sent: scaling, memory, the draw, then the guards.

Whatever acts with a policy in Python calls this. The C, MATLAB and ONNX exports are its only other forms.
"""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slowloop.contract.bundle import Bundle
from slowloop.contract.distribution import ActionDistribution
from slowloop.contract.dither import next_noise
from slowloop.contract.errors import DataError, UsageError
from slowloop.contract.guards import Guards
from slowloop.contract.observations import CheckedObservation, ObservationChecker, batch_of_one
from slowloop.contract.policy import Policy
from slowloop.contract.spaces import Array, to_plain, to_user
from slowloop.contract.trim import EASING_STEPS, within

GUARD, ADVICE, ADVICE_VERSION = "guard", "advice", "advice_version"  # Columns that a rig adds.
GUARD_NAMES = ("max_action_change", "trim", "easing", "fallback_action", "fallback_to_old_controller", "no_reference")
_NO_CHOICES = np.zeros((1, 0), np.int64)


@dataclass(slots=True)
class EpisodeState:
    """All that one step hands to the next. `EpisodeState()` starts an episode."""

    memory: Any = None  # A recurrent network's state, or the history.
    in_force: Array | None = None  # The action that the plant last got, as a batch of one.
    noise: list[float] | None = None  # Of smooth exploration.
    # The rest is kept only under a trim.
    reference: list[float] | None = None  # The old controller's output at the last step.
    acted: int | None = None  # The version that did, or None for anyone else.
    easing: int = 0  # Steps left of the easing after a switch.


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
    advice: Array | None = None  # What the policy would have sent instead.


class Controller:
    """A policy behind its guards. It keeps no state, so one serves any number of episodes."""

    def __init__(self, bundle: Bundle, guards: Mapping[str, Any] | None = None) -> None:
        """`guards` replace those of the bundle, unless they are empty."""
        self.policy, self.version = Policy(bundle), bundle.version
        self.observation, self.action = self.policy.observation_space, self.policy.action_space
        self.guards = Guards.from_settings(guards or bundle.guards, self.observation, self.action)
        self.check = ObservationChecker(self.observation, self.guards).check
        self._memory_size = bundle.architecture.state_size
        self._history, self._noise_hold = self.policy.network.history, bundle.architecture.noise_hold
        # Untrained, and made before the trim was set. It would pull toward the middle of the range.
        self._has_no_say = bool(self.guards.trim) and not (bundle.architecture.reference or bundle.has_learnt)

    def step(
        self,
        obs: Any,
        state: EpisodeState,
        generator: np.random.Generator | None = None,
        mask: Any = None,
    ) -> tuple[Decision, EpisodeState]:
        """A random draw if there is a generator, and otherwise the most likely action."""
        if self._has_no_say:
            return self._as_old_controller(obs, state, advise=False)
        decision, after = self._decide(obs, state, self.memory_of(state), generator, mask)
        if self._history:
            after.memory = self._remember(decision.memory, decision.observation, decision.sent)
        return decision, after

    def peek(
        self, obs: Any, state: EpisodeState, memory: Array | None, generator: np.random.Generator | None, mask: Any
    ) -> Array:
        """What `step` would send. `memory` is `memory_of(state)`, which a caller that peeks often can keep."""
        if self._has_no_say:
            return self._as_old_controller(obs, state, advise=False)[0].sent
        return self._decide(obs, state, memory, generator, mask)[0].sent

    def _decide(
        self, obs: Any, state: EpisodeState, memory: Array | None, generator: np.random.Generator | None, mask: Any
    ) -> tuple[Decision, EpisodeState]:
        seen, guards = self.check(obs), self.guards
        noise, noise_state = None, state.noise
        if generator and self._noise_hold > 1:
            noise, noise_state = next_noise(noise_state, self._noise_hold, guards.layout.continuous_count, generator)
        distribution, chosen = self._choose(seen, memory, generator, mask, noise)
        if chosen is None:
            seen = CheckedObservation(seen.batch, seen.given, True, False)

        after = EpisodeState(distribution.next_state if distribution else memory, None, noise_state)
        if guards.trim:
            sent, guard = self._trimmed(seen, chosen, state, after, self.version)
        elif chosen is None or seen.trips_fallback:  # It outranks the limit on change.
            if guards.fallback is None:
                raise DataError(f"Policy {self.version} gives no finite action for this observation. Check the sensor.")
            sent, guard = guards.fallback, "fallback_action"
        elif guards.max_change is not None and _differ(limited := guards.limit(chosen, state.in_force), chosen):
            sent, guard = limited, "max_action_change"
        else:
            sent, guard = chosen, None
        after.in_force = sent
        explored = generator is not None
        return Decision(
            seen, sent if chosen is None else chosen, sent, guard, distribution, memory, mask, explored
        ), after

    def record_external_action(
        self, obs: Any, action: Any, state: EpisodeState, mask: Any = None, *, advise: bool = False
    ) -> tuple[Decision, EpisodeState]:
        """Someone else acts. The policy still sees the observation, so that its memory has no hole."""
        seen, sent, memory = self.check(obs), self.checked_action(action), self.memory_of(state)
        decision = Decision(seen, sent, sent, None, None, memory, mask, None)
        if advise and seen.batch is not None and not seen.trips_fallback:
            decision.advice = self.step(obs, replace(state, acted=self.version, easing=0), None, mask)[0].sent
        if self._history:
            memory = self._remember(memory, seen, sent)
        elif self._memory_size and seen.batch is not None:
            memory = self.policy.batch_distribution(seen.batch, state=memory).next_state
        reference = self._reference(seen) if self.guards.trim else None
        return decision, EpisodeState(memory, sent, state.noise, None if reference is None else reference[0].tolist())

    def stand_by(self, obs: Any, state: EpisodeState) -> tuple[Decision, EpisodeState]:
        """The old controller acts, once any trim has eased off, and the policy only advises."""
        if not self.guards.trim:
            raise UsageError(
                "Under `release: shadow` the policy does not act. Apply your own controller's action and record it "
                "with log_action, or run `slowloop promote` to leave shadow."
            )
        return self._as_old_controller(obs, state, advise=True)

    def _as_old_controller(self, obs: Any, state: EpisodeState, *, advise: bool) -> tuple[Decision, EpisodeState]:
        seen, eased = self.check(obs), EpisodeState()
        reference = self._reference(seen)
        wanted = None if reference is None else self.guards.layout.join(reference, _NO_CHOICES)
        sent, guard = self._trimmed(seen, wanted, state, eased, None)
        decision, after = self.record_external_action(obs, self.for_user(sent), state, advise=advise)
        decision.guard, after.easing = guard if seen.trips_fallback else None, eased.easing
        return decision, after

    def columns(self, decision: Decision) -> dict[str, Any]:
        """The step as a trajectory file records it."""
        seen, chosen, layout = decision.observation, decision.chosen, self.policy.layout
        columns = {"obs": seen.plain(self.observation), "action": self.plain(chosen), "train": seen.is_possible}
        if decision.mask is not None:
            allowed = self.policy.checked_mask(decision.mask, 1)[0]
            # A mask does not bind an operator or the fallback, but ingest refuses a row that goes against its own.
            if allowed[layout.split(chosen)[1][0] + [part.start for part in layout.logit_slices]].all():
                columns["action_mask"] = allowed.tolist()
        if decision.guard:
            columns[GUARD] = decision.guard
        if decision.advice is not None:
            columns |= {ADVICE: self.plain(decision.advice), ADVICE_VERSION: self.version}
        if decision.memory is not None and not self._history:  # A history can be read from the rows before.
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

    def memory_of(self, state: EpisodeState) -> Array | None:
        """What the network is given beside the next observation."""
        memory = self.fitting(state.memory)
        if self._history and memory is not None and state.in_force is not None:  # It may have been amended since.
            return np.asarray(self._history.with_last_action(memory[None], state.in_force)[0])
        return memory

    def _remember(self, memory: Array | None, seen: CheckedObservation, sent: Array) -> Array | None:
        assert self._history is not None
        return (
            None if seen.batch is None or memory is None else self._history.next_state(memory[None], seen.batch, sent)
        )

    def _choose(
        self,
        seen: CheckedObservation,
        memory: Array | None,
        generator: np.random.Generator | None,
        mask: Any,
        noise: Array | None,
    ) -> tuple[ActionDistribution | None, Array | None]:
        """Nothing if the observation cannot be read, or makes the network overflow."""
        if seen.batch is None:
            return None, None
        if seen.is_moderate and noise is None:
            distribution = self.policy.batch_distribution(seen.batch, mask=mask, state=memory)
            return distribution, distribution.choose(generator)
        with contextlib.suppress(OverflowError), np.errstate(over="ignore", invalid="ignore"):
            distribution = self.policy.batch_distribution(seen.batch, mask=mask, state=memory)
            chosen = distribution.choose(generator) if noise is None else distribution.with_noise(noise, generator)
            if math.isfinite(distribution.log_prob(chosen)[0]):
                return distribution, chosen
        return None, None

    def _reference(self, seen: CheckedObservation) -> Array | None:
        """The old controller's output, unless it is missing or outside the observation's bounds."""
        trim, guards = self.guards.trim, self.guards
        assert trim is not None
        found = trim.reference_in(seen.plain(self.observation)) if seen.batch is None else trim.references(seen.batch)
        is_sound = (
            not seen.trips_fallback or ((found >= guards.low[trim.flat]) & (found <= guards.high[trim.flat])).all()
        )
        return found if is_sound else None

    def _trimmed(
        self,
        seen: CheckedObservation,
        chosen: Array | None,
        state: EpisodeState,
        after: EpisodeState,
        actor: int | None,
    ) -> tuple[Array, str | None]:
        """What to send, and the last guard that changed it. Each outranks the one before. It also fills in `after`."""
        guards, layout, trim, reference = self.guards, self.guards.layout, self.guards.trim, self._reference(seen)
        assert trim is not None
        if reference is None:
            held = guards.fallback if guards.fallback is not None else state.in_force
            if held is None:
                raise DataError(
                    "The old controller's output is missing, and there is no guards.fallback_action to send."
                )
            return held, "fallback_action" if guards.fallback is not None else "no_reference"
        after.reference = reference[0].tolist()
        if chosen is None or seen.trips_fallback:
            return layout.join(layout.inside(reference), _NO_CHOICES), "fallback_to_old_controller"
        starts = state.in_force is None
        easing = EASING_STEPS if starts or state.acted != actor else state.easing
        after.acted, after.easing = actor, max(easing - 1, 0)
        wanted, guard = layout.continuous(chosen), None
        if easing or guards.max_change is not None:
            before = reference if state.in_force is None else layout.continuous(state.in_force)
        if easing:
            trim_before = before - (reference if state.reference is None else np.array([state.reference]))
            if _differ(eased := trim.eased(wanted, reference, trim_before), wanted):
                wanted, guard = eased, "easing"
        if guards.max_change is not None:
            last = layout.continuous(guards.initial) if starts and guards.initial is not None else before
            if _differ(limited := within(wanted, last, guards.max_change), wanted):
                wanted, guard = limited, "max_action_change"
        held = layout.inside(trim.within(wanted, reference))
        return layout.join(held, _NO_CHOICES), "trim" if _differ(held, wanted) else guard


def _differ(first: Array, second: Array) -> bool:
    """On a few numbers, comparing lists is several times as quick as comparing arrays."""
    return bool((first != second).any() if first.dtype.names else first.tolist() != second.tolist())
