"""Repairs a broken file with the built app: by its command line and, given a display and xdotool, by its window.

Usage: xvfb-run python scripts/smoke_test.py PROGRAM, with the project installed. If this interpreter has torch,
the app must prove an export through it, and find a model in a folder of code.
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

# The script would fail if it were run whole, and no default gives the width.
TRAINING_SCRIPT = """
import a_package_that_is_absent
from torch import nn

class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.hidden = nn.Linear(4, width)
        self.head = nn.Linear(width, 2)

    def forward(self, x):
        return self.head(self.hidden(x).relu())

raise SystemExit("training started")
"""
SAVE_WEIGHTS = """
import torch
layers = torch.nn.ModuleDict({"hidden": torch.nn.Linear(4, 24), "head": torch.nn.Linear(24, 2)})
torch.save(layers.state_dict(), "net.pt")
"""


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
    cast = ask(program, "fix", "example.pth", "-o", "half.safetensors", "--dtype", "bf16", "--no-verify")
    assert "cast" in cast["applied"], cast


def find_model(program: str) -> None:
    Path("project").mkdir()
    Path("project/train.py").write_text(TRAINING_SCRIPT)
    subprocess.run([sys.executable, "-c", SAVE_WEIGHTS], check=True)
    found = ask(program, "fix", "net.pt", "-o", "net.safetensors", "--arch", "project", "--python", sys.executable)
    assert found["candidates"][0]["args"] == {"width": 24} and found["proof"]["level"] == "strict-load", found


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
        if find_spec("torch"):
            find_model(program)
            print("The command line found a model in a folder of code.")
        if os.environ.get("DISPLAY") and shutil.which("xdotool"):
            by_window(program)
            print("The window repaired the file.")


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))
