"""What one slowloop command costs, as the operating system counts it."""

import os
import subprocess
import sys
from typing import NamedTuple


class Cost(NamedTuple):
    cpu_seconds: float
    peak_bytes: int  # Resident. A child starts from its parent's peak, so the caller must stay small.


def cost_of(*arguments: object) -> Cost:
    return cost_of_program([sys.executable, "-m", "slowloop.cli", *map(str, arguments)])


def cost_of_program(command: list[str]) -> Cost:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
