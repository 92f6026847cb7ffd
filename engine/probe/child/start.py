"""Starts the child, which reads one line of JSON from standard input and answers in lines of JSON."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import queue
import shutil
import signal
import sys
import threading
import types
from typing import Any, BinaryIO

PACKAGE = "_checkpoint_doctor_probe"


def forbid_network(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(arguments[1], tuple)):
        raise RuntimeError("Checkpoint Doctor never uses the network; build the model without pretrained weights")


def with_tuples(value: dict[str, Any]) -> Any:
    return tuple(value["$tuple"]) if "$tuple" in value else value


def listen(requests: BinaryIO, received: queue.SimpleQueue[bytes]) -> None:
    """Receives the request, and ends this process and all that it started once the parent closes the pipe."""
    received.put(requests.readline())
    requests.read()
    shutil.rmtree(os.environ.get("CHECKPOINT_DOCTOR_SCRATCH", ""), ignore_errors=True)
    if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def preload(module: str) -> None:
    gc.disable()  # a framework's import makes a million objects, and no garbage
    with contextlib.suppress(ImportError):  # the job will say so, if it needs it
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def main() -> None:
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    received: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=listen, args=(requests, received), daemon=True).start()
    # The user's code may print; replies keep the real standard output to themselves.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def send(**reply: Any) -> None:
        print(json.dumps(reply, default=str), file=replies, flush=True)

    sys.addaudithook(forbid_network)
    # As a package, our modules cannot shadow the user's.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != os.path.realpath(here)]
    sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    sys.modules[PACKAGE].__path__ = [here]
    explain = importlib.import_module(f"{PACKAGE}.errors").explain
    try:
        if sys.argv[1]:
            preload(sys.argv[1])
        request = json.loads(received.get(), object_hook=with_tuples)
        send(result=importlib.import_module(f"{PACKAGE}.{request['job']}").run(request, send))
    except BaseException as error:  # a model file may call sys.exit
        send(error=explain(error), absent=error.name if isinstance(error, ModuleNotFoundError) else None)
    os._exit(0)  # threads that the user's code started must not keep us alive


if __name__ == "__main__":
    main()
