"""Starts the command line or the window. Arguments are read before Qt or NumPy is imported."""

import gc
import os
import sys
from argparse import Namespace
from importlib import import_module

from ..engine.base.interrupts import on_interrupt
from .cli.arguments import parse

INTERRUPTED = 130


def main() -> None:
    # There is nothing to clear up yet, and NumPy would turn an interrupted import into an error of its own.
    on_interrupt(lambda *_: os._exit(INTERRUPTED))
    arguments = parse(sys.argv[1:])
    if not arguments.command:
        from .window.application import run_window

        sys.exit(run_window(arguments.paths))
    gc.set_threshold(4_000_000, 50, 50)  # modules and an index are millions of objects, none of them garbage
    if arguments.command == "fix":
        from .cli.head_start import head_start

        with head_start(arguments):
            status = _run_command(arguments)
    else:
        status = _run_command(arguments)
    # All is written and flushed. Python's own way out would free every module and index, one object at a time.
    os._exit(status)


def _run_command(arguments: Namespace) -> int:
    # NumPy's BLAS would start a thread for each core as it is imported, and we have no use for them.
    added = "OPENBLAS_NUM_THREADS" not in os.environ
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from .cli.running import import_command, run

    import_command(arguments.command)
    reads_only_the_index = arguments.command == "inspect" or getattr(arguments, "quick", False)
    if not reads_only_the_index:
        import_module("numpy")
    if added:  # the user's model, in a child process, should have them
        del os.environ["OPENBLAS_NUM_THREADS"]
    return run(arguments)
