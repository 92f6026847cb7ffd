"""Runs one job in a child process, where a framework or the user's code may crash or hang without harm to us."""

import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ..base.findings import BadRequest
from ..base.progress import allow_cancel, report

START = Path(__file__).with_name("child") / "start.py"
OFFLINE = {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
# A proof is of loading on a CPU, and the user's folders get no __pycache__ from us.
CONTAINED = {"CUDA_VISIBLE_DEVICES": "", "PYTHONDONTWRITEBYTECODE": "1"}


class ProbeFailed(Exception):
    def __init__(self, message: str, absent: str | None = None) -> None:
        super().__init__(message)
        self.absent = absent  # the module that is not installed, if that is why


def run_job(python: str, job: str, request: dict[str, Any], timeout: float | None = None, label: str = "") -> Any:
    """`job` names a module of the child. Its progress is reported under `label`."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as log:
        given.write(json.dumps({"job": job, **request}, default=list).encode())
        given.seek(0)
        process = _start(python, given, log)
        try:
            reply = _wait(process, timeout, label)
        finally:
            _kill(process)
        if reply is None:
            log.seek(max(log.seek(0, os.SEEK_END) - 400, 0))
            last_words = log.read().decode(errors="replace").strip()
            raise ProbeFailed(f"The interpreter stopped with status {process.returncode}. {last_words}".strip())
    if "error" in reply:
        raise ProbeFailed(reply["error"], reply["absent"])
    return reply["result"]


def _start(python: str, given: IO[bytes], log: IO[bytes]) -> subprocess.Popen[bytes]:
    environment = {**os.environ, **OFFLINE, **CONTAINED}
    if getattr(sys, "frozen", False):  # PyInstaller points this at its own libraries
        environment["LD_LIBRARY_PATH"] = environment.get("LD_LIBRARY_PATH_ORIG", "")
    command = [python, str(START)]
    windowless = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    try:
        return subprocess.Popen(
            command, stdin=given, stdout=subprocess.PIPE, stderr=log, env=environment, creationflags=windowless
        )
    except OSError as error:
        raise BadRequest.of("bad-request", f"{python} cannot be run", f"{error.strerror}.") from error


def _wait(process: subprocess.Popen[bytes], timeout: float | None, label: str) -> dict[str, Any] | None:
    lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def listen() -> None:
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                lines.put(line)
        lines.put(None)

    threading.Thread(target=listen, daemon=True).start()
    deadline = time.monotonic() + (timeout or float("inf"))
    while time.monotonic() < deadline:
        allow_cancel()
        with suppress(queue.Empty, ValueError):  # an interpreter's start-up files may print
            if (line := lines.get(timeout=0.05)) is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                return None
            if isinstance(reply := json.loads(line), dict):
                if "progress" not in reply:
                    return reply
                report(label, *reply["progress"])
    raise ProbeFailed(f"It did not finish in {timeout:g} s, and was stopped")


def _kill(process: subprocess.Popen[bytes]) -> None:
    import psutil

    with suppress(psutil.Error):
        for started in psutil.Process(process.pid).children(recursive=True) if process.returncode is None else ():
            started.kill()
    process.kill()
    process.wait()
