"""A lock between processes that dies with its holder. (filelock imports asyncio, which a cold start cannot afford.)"""

import sys
import time
from typing import BinaryIO


def acquire(path: str, wait_seconds: float) -> BinaryIO | None:
    """The open file, whose closing releases the lock; or None if another process still holds it after the wait."""
    file = open(path, "ab")  # noqa: SIM115 - the caller closes it.
    deadline = time.monotonic() + wait_seconds
    while not _try_lock(file):
        if time.monotonic() >= deadline:
            file.close()
            return None
        time.sleep(0.02)
    return file


def _try_lock(file: BinaryIO) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
