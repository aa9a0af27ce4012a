"""How the release commands end."""

from slowloop.cli.reports import release_lines
from slowloop.cli.text import show
from slowloop.infra.tracking import mirror_or_warn
from slowloop.pipeline.ledger.records import Release
from slowloop.pipeline.workspace import Workspace


def announce(workspace: Workspace, release: Release | None) -> None:
    standing = workspace.state.standing
    unchanged = f"Nothing to change: version {standing.current} is current{', and paused' if standing.paused else ''}."
    show(release_lines(release) or [unchanged])
    mirror_or_warn(workspace)
