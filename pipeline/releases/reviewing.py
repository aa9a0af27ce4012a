"""The actions that a run takes by itself, on the returns that collectors observed."""

import math

from msgspec.structs import replace

from slowloop.contract.settings import Experiment
from slowloop.contract.settings.releases import RollbackGuardSettings
from slowloop.pipeline.ledger import State
from slowloop.pipeline.ledger.records import Release
from slowloop.pipeline.ledger.tally import Observed
from slowloop.pipeline.releases.publishing import publish
from slowloop.pipeline.releases.sequential import canary_verdict, log_evidence_of_drop
from slowloop.pipeline.releases.standing import restored, settled
from slowloop.pipeline.workspace import Workspace

GUARD_REFERENCES = 8  # Looking back past the last version catches a slow decline too.
GUARD_MARGIN = 2.0


def review(workspace: Workspace) -> Release | None:
    """Decide a canary test, follow a change of the `release` setting, or let the guard roll back."""
    experiment = workspace.experiment
    if _decide(experiment, workspace.state) is None:
        return None
    change = workspace.ledger.record(lambda state: _decide(experiment, state))
    publish(workspace)
    return change


def guard_reference(current: Observed, earlier: dict[int, Observed], settings: RollbackGuardSettings) -> int | None:
    """The best earlier version, if the current one is clearly worse."""
    known = {version: seen for version, seen in earlier.items() if seen.episodes >= settings.min_episodes}
    if current.episodes < settings.min_episodes or not known:
        return None
    best = max(known, key=lambda version: (known[version].mean_return, version))
    drop = known[best].return_sum / known[best].episodes - current.return_sum / current.episodes
    # The best of several looks better than it is, so each one raises the bar.
    convincing = log_evidence_of_drop(known[best], current, GUARD_MARGIN) >= math.log(
        len(known) / settings.false_alarms
    )
    return best if convincing and drop > settings.min_drop else None


def _decide(experiment: Experiment, state: State) -> Release | None:
    roles = state.standing
    if roles.paused:
        return None
    if (following := settled(experiment, roles)) != roles:
        reason = f"the release settings changed while version {roles.candidate} waited"
        return Release(action="resume", reason=reason, standing=following, automatic=True)
    return _guard(experiment, state) or _canary(experiment, state)


def _canary(experiment: Experiment, state: State) -> Release | None:
    roles = state.standing
    if roles.candidate is None or not roles.canary_share:
        return None
    verdict = canary_verdict(_observed(state, roles.current), _observed(state, roles.candidate), experiment.canary)
    if verdict is None:
        return None
    reason = f"canary test: {_returns(state, roles.candidate)}, against {_returns(state, roles.current)}"
    winner = roles.candidate if verdict == "promote" else roles.current
    return Release(action=verdict, reason=reason, standing=restored(roles, winner), automatic=True)


def _guard(experiment: Experiment, state: State) -> Release | None:
    current = state.standing.current
    if experiment.rollback_guard is None or current in state.rolled_back:  # A person has then overruled a rollback.
        return None
    earlier = {version: _observed(state, version) for version in state.released[-GUARD_REFERENCES - 1 : -1]}
    best = guard_reference(_observed(state, current), earlier, experiment.rollback_guard)
    if best is None:
        return None
    reason = f"rollback guard: {_returns(state, current)}, against {_returns(state, best)}"
    roles = replace(restored(state.standing, best), paused=True)
    return Release(action="rollback", reason=reason, standing=roles, automatic=True)


def _observed(state: State, version: int) -> Observed:
    return state.tally.versions.get(version, Observed())


def _returns(state: State, version: int) -> str:
    observed = _observed(state, version)
    return f"version {version} returned {observed.mean_return:.4g} over {observed.episodes} episodes"
