"""Telling Prefect that files have arrived."""

import logging
import time

from prefect.client.orchestration import get_client
from prefect.events import Event, Resource

from slowloop.infra import events
from slowloop.infra.deployments import due_runs, loop_deployments
from slowloop.infra.identity import address_of
from slowloop.pipeline.workspace import Workspace

_SECONDS_FOR_A_RUN_TO_APPEAR = 5

logger = logging.getLogger(__name__)


class PrefectAnnouncer:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._address = workspace, address_of(workspace.store)
        self._busy_until = 0.0

    def is_busy(self) -> bool:
        """By the deployment's slot, which expires. The state of a run whose worker was killed never changes."""
        if time.monotonic() < self._busy_until:
            return True
        with get_client(sync_client=True) as client:
            own = [each for each in loop_deployments(client) if each.parameters.get("store") == self._address]
            if not own:
                raise LookupError("no deployment names this store. Run `slowloop deploy` on it.")
            going = any(each.global_concurrency_limit and each.global_concurrency_limit.active_slots for each in own)
            return going or bool(due_runs(client, deployment_id={"any_": [each.id for each in own]}))

    def announce(self, files: int) -> None:
        """By a request of its own: `emit_event` would not say if it failed."""
        event = Event(
            event=events.FILES_ARRIVED, resource=Resource(events.resource_of(self._workspace)), payload={"files": files}
        )
        with get_client(sync_client=True) as client:
            client.request("POST", "/events", json=[event.model_dump(mode="json")]).raise_for_status()
        self._busy_until = time.monotonic() + _SECONDS_FOR_A_RUN_TO_APPEAR
        logger.info("%s new %s in %s", f"{files:,}", "file" if files == 1 else "files", self._address)
