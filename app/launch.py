"""Starts the command line or the window. Arguments are read before Qt is imported."""

import os
import sys


def main() -> None:
    # NumPy's BLAS would start a thread for each core as it is imported, and we have no use for them.
    added = "OPENBLAS_NUM_THREADS" not in os.environ
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import numpy  # noqa: F401

    if added:  # the user's model, in a child process, should have them
        del os.environ["OPENBLAS_NUM_THREADS"]
    from .cli.arguments import parse

    arguments = parse(sys.argv[1:])
    if arguments.command:
        from .cli.running import run

        sys.exit(run(arguments))
    from .window.application import run_window

    sys.exit(run_window(arguments.paths))
