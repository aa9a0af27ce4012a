"""The one way from an observation to an action, against the rules written out by hand."""

import numpy as np
import pytest

from slowloop.contract import DataError, Policy
from slowloop.contract.controller import Controller, EpisodeState
from tests.support.rigs import random_bundle

GUARDS = {"max_action_change": 0.5, "initial_action": 1, "fallback_action": -1.5, "observation_high": [2, None]}


@pytest.mark.parametrize("recurrent", [None, "gru"])
def test_the_guards_come_in_their_order(recurrent):
    bundle = random_bundle(guards=GUARDS, recurrent=recurrent)
    controller, policy, state, memory, in_force = Controller(bundle), Policy(bundle), EpisodeState(), None, 1.0
    guards = []
    for obs in np.random.default_rng(0).normal(0, 1.2, (200, 2)).astype(np.float32):
        decision, state = controller.step(obs, state)
        wanted, memory = policy.step(obs, state=memory, explore=False)
        in_force = -1.5 if obs[0] > 2 else np.clip(wanted[0], in_force - 0.5, in_force + 0.5)
        assert (decision.chosen[0, 0], decision.sent[0, 0]) == pytest.approx((wanted[0], in_force), abs=1e-5)
        guards.append(decision.guard)
    assert set(guards) == {None, "max_action_change", "fallback_action"}


def test_a_step_changes_neither_the_controller_nor_the_state_that_it_was_given():
    controller = Controller(random_bundle(guards=GUARDS, recurrent="lstm"))
    _, state = controller.step([0.5, 0], EpisodeState())
    first, again = (controller.step([0.1, 1], state, np.random.default_rng(1))[0] for _ in range(2))
    assert controller.columns(first) == controller.columns(again)


def test_the_limit_starts_from_what_someone_else_sent():
    controller = Controller(random_bundle(guards=GUARDS))
    _, state = controller.record_external_action([0, 0], [-2], EpisodeState())
    assert controller.step([0, 0], state)[0].sent[0, 0] == pytest.approx(-1.5)


def test_a_reading_that_is_no_number_gets_the_fallback_or_an_error():
    guarded = Controller(random_bundle(guards=GUARDS))
    decision, _ = guarded.step([np.nan, 0], EpisodeState())
    assert (decision.sent[0, 0], guarded.columns(decision)["train"]) == (-1.5, False)
    with pytest.raises(DataError):
        Controller(random_bundle()).step([np.nan, 0], EpisodeState())
