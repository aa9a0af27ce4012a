"""The actions that a person takes. Each returns its ledger record, or None if things already stood that way."""

from collections.abc import Callable

from msgspec.structs import replace

from slowloop.contract.bundle import Bundle
from slowloop.contract.errors import UsageError
from slowloop.pipeline.ledger import State
from slowloop.pipeline.ledger.records import Release, ReleaseAction, ReleaseState
from slowloop.pipeline.releases.publishing import publish
from slowloop.pipeline.releases.standing import restored, settled
from slowloop.pipeline.workspace import Workspace, WorkspaceLike


def promote(store: WorkspaceLike, version: int, *, reason: str = "") -> Release | None:
    """Release this version now, during a pause too, and out of shadow.

    A newer candidate that was trained from it goes on waiting.
    """
    workspace = Workspace.open(store)
    require_whole(workspace, version)

    def decide(state: State) -> ReleaseState:
        roles = replace(state.standing, left_shadow=workspace.experiment.release == "shadow")
        if roles.candidate is not None and version in state.ancestors(roles.candidate)[1:]:
            return replace(roles, current=version)
        return restored(roles, version)

    return _act(workspace, "promote", reason, decide)


def shadow(store: WorkspaceLike, *, reason: str = "") -> Release | None:
    """Give the plant back to the old controller. The policy goes on advising."""
    workspace = Workspace.open(store)
    if workspace.experiment.release != "shadow":
        raise UsageError("Set `release: shadow` in experiment.yaml first. Collectors follow that from their next sync.")
    return _act(workspace, "shadow", reason, lambda state: replace(state.standing, left_shadow=False))


def rollback(store: WorkspaceLike, to: int | None = None, *, reason: str = "") -> Release | None:
    """Go back to a version, by default the one released before the current one, and pause."""
    workspace = Workspace.open(store)
    if to is None:
        if len(workspace.state.released) < 2:
            current = workspace.state.standing.current
            raise UsageError(f"No version was released before version {current}. Name one with --to, or use `pause`.")
        to = workspace.state.released[-2]
    require_whole(workspace, to)
    return _act(workspace, "rollback", reason, lambda state: replace(restored(state.standing, to), paused=True))


def pause(store: WorkspaceLike, *, reason: str = "") -> Release | None:
    """Training goes on, but its versions wait, and a canary stops playing."""
    workspace = Workspace.open(store)
    return _act(workspace, "pause", reason, lambda state: replace(state.standing, paused=True, canary_share=0.0))


def resume(store: WorkspaceLike, *, reason: str = "") -> Release | None:
    """The newest version that waited then goes as far as the `release` setting lets it."""
    workspace = Workspace.open(store)
    experiment = workspace.experiment
    return _act(workspace, "resume", reason, lambda state: settled(experiment, replace(state.standing, paused=False)))


def require_whole(workspace: Workspace, version: int) -> Bundle:
    return Bundle.read(workspace.store, workspace.state.version(version).bundle)


def _act(
    workspace: Workspace, action: ReleaseAction, reason: str, decide: Callable[[State], ReleaseState]
) -> Release | None:
    def plan(state: State) -> Release | None:
        roles = decide(state)
        return None if roles == state.standing else Release(action=action, reason=reason, standing=roles)

    change = workspace.ledger.record(plan)
    publish(workspace)
    return change
