"""From a file's arrival to a Prefect event."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from contextvars import copy_context

from slowloop.infra.relay.announcer import PrefectAnnouncer
from slowloop.infra.relay.watch import Watch
from slowloop.infra.relay.webhook import Webhook
from slowloop.pipeline.workspace import Workspace

FOLDER_POLL_SECONDS = 1.0
S3_POLL_SECONDS = 5.0


@contextlib.contextmanager
def relaying(workspaces: Sequence[Workspace], webhook: Webhook | None, poll: float | None) -> Iterator[None]:
    """Each store has a thread, so a slow one delays no other. A `poll` of 0 leaves all to the webhook."""
    stop, watches = threading.Event(), []
    for workspace in workspaces:
        usual = S3_POLL_SECONDS if "://" in workspace.store.url else FOLDER_POLL_SECONDS
        watches.append(Watch(workspace, PrefectAnnouncer(workspace), usual if poll is None else poll))
        threading.Thread(target=copy_context().run, args=(watches[-1].run, stop), daemon=True).start()

    def notify(url: str) -> None:
        for watch in watches:
            watch.notify(url)

    try:
        with webhook.serving(notify) if webhook else contextlib.nullcontext():
            yield
    finally:
        stop.set()
