"""The process of the `sogstream` command: settings that a library must leave alone."""

import gc
import os
import sys


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # BLAS's idle threads would spin
    # For a batch's workers: never import from the current folder, and be quiet after a kill.
    os.environ["PYTHONSAFEPATH"] = "1"
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    sys.setswitchinterval(0.0005)  # a thread that plans must not keep those that decode waiting

    from sogstream.cli import run

    run()


if __name__ == "__main__":
    main()
