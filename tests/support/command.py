"""The command line, as users run it: in a process of its own."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "sogstream"]


def run(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", **options
    )
