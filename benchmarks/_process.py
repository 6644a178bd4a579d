"""Time a Python command line in a fresh process."""

import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Usage:
    """CPU time counts the children that were waited for, and memory is the largest one's."""

    status: int
    wall: float
    cpu: float
    megabytes: float
    output: str


def run_python(arguments: list[str], folder: Path, cache: Path, cap: float = 3600) -> Usage:
    """Its status is negative if it was stopped at `cap` seconds."""
    environment, began = os.environ | {"WORKBENCH_CACHE": str(cache)}, time.perf_counter()
    with Path(folder, "output.txt").open("w+") as output:
        command = [sys.executable, *arguments]
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        timer = threading.Timer(cap, process.kill)
        timer.daemon = True
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        timer.cancel()
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        wall, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
        return Usage(process.returncode, wall, cpu, megabytes, output.read())
