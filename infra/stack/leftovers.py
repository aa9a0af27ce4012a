"""What an earlier `slowloop up`, or a worker that died, leaves on the local Prefect server."""

from collections.abc import Sequence

from prefect.client.orchestration import get_client
from prefect.client.schemas import filters
from prefect.states import Crashed

from slowloop.infra.deployments import due_runs, loop_deployments
from slowloop.infra.stack import POOL, TAG


def restart_lost_runs() -> None:
    """With no worker alive, no run is. Left alone, one would hold its deployment's slot for five minutes."""
    begun = filters.FlowRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}})
    in_pool = filters.WorkPoolFilter(name=filters.WorkPoolFilterName(any_=[POOL]))
    with get_client(sync_client=True) as client:
        loops = {each.id for each in loop_deployments(client)}
        for run in client.read_flow_runs(flow_run_filter=begun, work_pool_filter=in_pool):
            client.set_flow_run_state(run.id, Crashed(message="Its worker stopped."), force=True)
            if run.deployment_id in loops:  # It may have taken in files that no event will announce again.
                client.create_flow_run_from_deployment(run.deployment_id)


def drop_missed_runs() -> None:
    """The relay announces whatever came meanwhile, so one run does the work of all that were scheduled."""
    with get_client(sync_client=True) as client:
        for run in due_runs(client, tags={"all_": [TAG, "auto-scheduled"]}):
            client.delete_flow_run(run.id)


def pause_all_but(deployed: Sequence[str]) -> None:
    with get_client(sync_client=True) as client:
        for deployment in loop_deployments(client):
            if TAG in deployment.tags and deployment.name not in deployed:
                client.pause_deployment(deployment.id)
