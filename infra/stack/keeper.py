"""Runs a command, and ends it with all its descendants once it exits or standard input closes.

The input closes however the parent ends, `kill -9` included.
"""

import contextlib
import os
import subprocess
import sys
import threading

import psutil

GRACE_SECONDS = 8


def main() -> int:
    orphaned = threading.Event()

    def wait_for_parent() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        orphaned.set()

    threading.Thread(target=wait_for_parent, daemon=True).start()
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    family: set[psutil.Process] = set()
    while True:
        ending = orphaned.wait(1) or child.poll() is not None
        # Remembered, since a dead child's own children are no longer found under this process.
        family = {each for each in family if each.is_running()} | set(psutil.Process().children(recursive=True))
        if ending:
            break
    for signal in (psutil.Process.terminate, psutil.Process.kill):
        for process in list(family):
            with contextlib.suppress(psutil.NoSuchProcess):
                family.update(process.children(recursive=True))
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                signal(process)
        family = set(psutil.wait_procs(family, GRACE_SECONDS)[1])
    return child.returncode or 0


if __name__ == "__main__":
    sys.exit(main())
