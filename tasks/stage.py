"""What makes a function a stage of a flow."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from slowloop.contract.errors import StoreUnreachableError

P = ParamSpec("P")
R = TypeVar("R")

RETRY_SECONDS = [1.0, 3.0, 9.0]


def stage(name: str) -> Callable[[Callable[P, R]], Task[P, R]]:
    """The ledger is the only cache, and only a fault that may pass is worth another try."""
    return lambda function: Task(
        function,
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=_may_pass,
    )


def _may_pass(task: object, task_run: object, state: State[Any]) -> bool:
    return isinstance(state.data, StoreUnreachableError | ConnectionError | TimeoutError)
