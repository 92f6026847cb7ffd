"""Repairs a broken file with the built app: by its command line and, given a display and xdotool, by its window.

Usage: xvfb-run python scripts/smoke_test.py PROGRAM, with the project installed. If this interpreter has torch,
the app must prove an export through it.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from checkpoint_doctor.engine.tasks.example import make_example


def ask(program: str, *words: str) -> Any:
    return json.loads(subprocess.run([program, *words, "--json"], stdout=subprocess.PIPE).stdout)


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 90
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"Gave up waiting for {what}")
        time.sleep(0.5)


def xdotool(*words: str) -> bool:
    return subprocess.run(["xdotool", *words], capture_output=True).returncode == 0


def press(title: str, keys: str) -> bool:
    return xdotool("search", "--onlyvisible", "--name", title, "windowfocus", "--sync") and xdotool("key", keys)


def by_command_line(program: str) -> None:
    found = ask(program, "diagnose", "example.pth", "--deep")
    assert found["findings"][0]["code"] == "device-storage" and "resnet18" in found["candidates"][0]["arch"], found
    fixed = ask(program, "fix", "example.pth", "-o", "out.safetensors", "--python", sys.executable)
    assert fixed["proof"]["level"] == ("loader" if find_spec("torch") else "re-read"), fixed


def by_window(program: str) -> None:
    def fix_all() -> bool:
        return press("example.pth", "ctrl+Return") and xdotool("search", "--name", r"example.pth\*")

    process = subprocess.Popen([program, "example.pth"])
    try:
        wait_for("the fixes", fix_all)
        press("example.pth", "ctrl+e")
        wait_for("the export dialog", lambda: press("^Export", "Return"))
        wait_for("the export", Path("example-fixed.pt").exists)
    finally:
        process.terminate()
    assert process.wait(20) == 0
    assert {finding["severity"] for finding in ask(program, "diagnose", "example-fixed.pt")["findings"]} <= {"info"}


def main(program: str) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.chdir(folder)
        os.environ["XDG_CONFIG_HOME"] = folder
        make_example(Path(folder))
        by_command_line(program)
        print("The command line repaired the file.")
        if os.environ.get("DISPLAY") and shutil.which("xdotool"):
            by_window(program)
            print("The window repaired the file.")


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))
