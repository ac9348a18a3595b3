"""Timing one process, and its peak memory. Imports nothing large, which children would inherit."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

TOUCHED_BYTES = 3000 * 2**20  # more than any job takes


class Run(NamedTuple):
    command: list[str]
    times_itself: bool = False  # and prints the seconds as its last line
    environment: dict[str, str] = {}  # noqa: RUF012


class Sample(NamedTuple):
    seconds: float
    megabytes: float


def touch_free_memory():
    """A virtual machine hands idle memory back to its host, and whoever next touches it is slow.
    Touching it just before each sample spares both sides that lottery."""
    program = f"import numpy; numpy.ones({TOUCHED_BYTES}, 'u1')"
    subprocess.run([sys.executable, "-c", program], check=True)


def measure(run):
    touch_free_memory()
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            run.command, env=os.environ | run.environment, stdout=output, stderr=subprocess.STDOUT
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        printed = output.read()
    if process.returncode:
        raise RuntimeError(f"{' '.join(run.command)} failed:\n{printed}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Sample(float(printed.split()[-1]) if run.times_itself else seconds, peak_bytes / 1e6)
