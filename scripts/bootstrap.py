"""Sets up .venv and Qt's system libraries, then opens the window (`run`) or runs the tests (`test`)."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
CONSTRAINTS = "scripts/constraints.txt"
_XCB = "cursor0 icccm4 image0 keysyms1 randr0 render-util0 shape0 shm0 sync1 xfixes0 xkb1"
_QT = "libegl1 libgl1 libdbus-1-3 libfontconfig1 libglib2.0-0 libxkbcommon0 libx11-xcb1 libxkbcommon-x11-0"
QT_PACKAGES = [*_QT.split(), *(f"libxcb-{name}" for name in _XCB.split()), "fonts-dejavu-core"]


def absent(packages: list[str]) -> list[str]:
    """Returns the packages that are not installed. A newer name may provide one, as libglib2.0-0t64 does."""
    query = ["dpkg-query", "--show", "--showformat", "${db:Status-Status} ${Package} ${Provides}\n"]
    lines = subprocess.check_output(query, text=True).replace(",", " ").splitlines()
    installed = {word for line in lines if line.startswith("installed") for word in line.split()}
    return [package for package in packages if package not in installed]


def install_system_packages(packages: list[str]) -> None:
    if not sys.platform.startswith("linux"):
        return
    if not shutil.which("apt-get"):
        print("If the window does not open, install your distribution's equivalents of:", *packages)
    elif wanted := absent(packages):
        as_root = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
        steps = (["apt-get", "update"], ["apt-get", "install", "--yes", "--no-install-recommends", *wanted])
        if (as_root and not shutil.which("sudo")) or any(subprocess.call([*as_root, *step]) for step in steps):
            print("\nQt needs system packages. Install them with:\n\n    sudo apt-get install", *wanted, end="\n\n")


def install(extras: str) -> None:
    """Installs the project. This is skipped while the requirements are unchanged, so a later start needs no network."""
    marker = ROOT / ".venv" / f"installed-{extras}.txt"
    requirements = (ROOT / "pyproject.toml").read_bytes() + (ROOT / CONSTRAINTS).read_bytes()
    if not PYTHON.exists():
        subprocess.check_call([sys.executable, "-m", "venv", ROOT / ".venv"])
    if not marker.exists() or marker.read_bytes() != requirements:
        pip = [str(PYTHON), "-m", "pip", "install"]
        subprocess.check_call([*pip, "--upgrade", "pip"])
        subprocess.check_call([*pip, "--constraint", CONSTRAINTS, "--editable", f".[{extras}]"], cwd=ROOT)
        marker.write_bytes(requirements)
    subprocess.check_call([PYTHON, "-m", "compileall", "-q", "app", "widgets", "engine"], cwd=ROOT)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("run", "test", "system"), help="system installs only the system packages")
    parser.add_argument("rest", nargs=argparse.REMAINDER, help="passed on to the app, or to pytest")
    arguments = parser.parse_args()
    if sys.version_info < (3, 11):
        parser.error("Checkpoint Doctor needs Python 3.11 or later")
    install_system_packages(QT_PACKAGES + ([] if arguments.action == "run" else ["xvfb", "xauth", "xdotool"]))
    if arguments.action == "system":
        return 0
    install("models,onnx" if arguments.action == "run" else "dev")
    if arguments.action == "run":
        return subprocess.call([PYTHON, ROOT / "main.py", *arguments.rest])
    return subprocess.call([PYTHON, "-m", "pytest", "--numprocesses", "auto", *arguments.rest], cwd=ROOT)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"Set-up stopped: {error}")
