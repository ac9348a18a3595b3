"""The process of the `sogstream` command: settings that a library must leave alone."""

import gc
import os
import sys


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # unused, and its idle threads spin
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    sys.setswitchinterval(0.0005)  # an import in one thread must not starve those that decode

    from sogstream.cli import run

    run()


if __name__ == "__main__":
    main()
