"""Syncs that nobody waits for: in a thread, or in a process that outlives its caller."""

import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from slowloop.collector import locks, outbox
from slowloop.collector.session import Session
from slowloop.contract.errors import SlowloopError
from slowloop.contract.store import open_store

logger = logging.getLogger("slowloop.collector")


class SyncThread:
    def __init__(self, sync: Callable[[], object], every_seconds: float) -> None:
        self._woken, self._stopped = threading.Event(), False
        threading.Thread(target=self._run, args=(sync, every_seconds), daemon=True, name="slowloop-sync").start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self._woken.set()

    def _run(self, sync: Callable[[], object], every_seconds: float) -> None:
        while True:
            self._woken.wait(min(every_seconds, threading.TIMEOUT_MAX))
            self._woken.clear()
            if self._stopped:
                return
            try:
                sync()
            except SlowloopError as error:
                logger.warning(f"Could not sync: {error}")


def sync_in_new_process(store_url: str, workdir: str) -> None:
    import subprocess

    code = f"import sys; from {__name__} import sync_until_sent; sync_until_sent(*sys.argv[1:])"
    options: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    # Not DETACHED_PROCESS: a virtual environment's launcher would then open a console for its child.
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0) | getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    options |= {"creationflags": flags, "start_new_session": True}
    try:
        subprocess.Popen([sys.executable, "-P", "-c", code, store_url, workdir], **options)
    except OSError as error:
        logger.warning(f"Could not start a sync: {error}. The steps wait in {workdir}.")


def sync_until_sent(store_url: str, workdir: str) -> None:
    """One such process runs at a time. It leaves any problem in the workdir, for the next call to report."""
    session = Session(open_store(store_url), workdir, None, None)
    with contextlib.closing(session), contextlib.suppress(SlowloopError):
        while lock := locks.acquire(os.path.join(session.database.folder, "syncing.lock"), 0):
            with lock:
                problem = session.link.sync(switch_open_episodes=False).problem
            # Only now, with the lock free: a later step's own process may have found it taken, and left.
            if problem or outbox.is_empty(session.database):
                return
