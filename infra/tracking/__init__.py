"""MLflow, derived from the ledger. MLflow itself is imported only when there is something to log."""

import logging

from slowloop.contract.errors import StoreError
from slowloop.infra import environment
from slowloop.infra.tracking.server import TrackingServer
from slowloop.infra.tracking.watermark import Watermark
from slowloop.pipeline.workspace import Workspace, WorkspaceLike

__all__ = ["curve_link", "is_behind", "mirror", "mirror_or_warn", "ui_command"]

logger = logging.getLogger(__name__)


def mirror(workspace: Workspace) -> list[str]:
    """Log all that the ledger holds and MLflow does not. Returns warnings for the user."""
    if not is_behind(workspace):
        return []
    server = TrackingServer.configured()
    server.require_reachable()
    with server.session():
        from slowloop.infra.tracking.mirroring import catch_up

        return catch_up(workspace, server)


def mirror_or_warn(workspace: Workspace) -> list[str]:
    """As `mirror`, but a fault only delays the logging. The warnings are logged, and returned."""
    try:
        warnings = mirror(workspace)
    except Exception as error:  # MLflow, its databases and its artifact stores each have their own errors.
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        what = "The store failed while MLflow was being told" if isinstance(error, StoreError) else "MLflow failed"
        warnings = [environment.without_secrets(f"{what} ({cause}). Nothing is lost: a later run fills in the gap.")]
    for warning in warnings:
        logger.warning("Warning: %s", warning)
    return warnings


def is_behind(workspace: Workspace) -> bool:
    """Whether the ledger has moved on, or somebody has moved an alias."""
    server = TrackingServer.configured()
    mark = Watermark.read(workspace, server)
    return mark.settled != workspace.ledger.refresh().number or server.aliases(mark.model) not in (None, mark.aliases)


def curve_link(store: WorkspaceLike, address: str | None = None) -> str | None:
    """The learning curve's page, if the experiment is logged and a browser can reach its server."""
    server = TrackingServer.configured()
    mark, address = Watermark.read(Workspace.open(store), server), address or server.browser_address
    if not address or not mark.parent_run:
        return None
    page = f"experiments/{mark.experiment}/runs/{mark.parent_run}/model-metrics"
    return f"{address}/#/{page}?workflowType=machine_learning"


def ui_command(store: WorkspaceLike) -> str:
    """The shell command that opens the store's runs."""
    server = TrackingServer.configured()
    return server.ui_command(curve_link(store, server.browser_address or f"http://{environment.LOOPBACK}:5000"))
