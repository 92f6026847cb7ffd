"""Runs the framework-free tests with Windows' Python, under Wine. Needs Debian's wine and wine64, and micromamba.

Usage: python scripts/test_wine.py [--app] [PYTEST ARGUMENTS]
With --app it also builds the standalone app there, and runs the same tests against that.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "build/wine"
PYTHON = WORK / "python/python.exe"
PACKAGES = WORK / "python/Lib/site-packages"
ENVIRONMENT = os.environ | {
    "WINEPREFIX": str(WORK / "prefix"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree,mshtml=;winedbg.exe=d;ucrtbase=n,b",
    "QT_QPA_PLATFORM": "offscreen",
}
# Later releases of Qt need icuuc.dll, which Wine 8 lacks. pip leaves out what is marked for Windows, so that is listed.
TOOLS = ["PySide6-Essentials==6.8.*", "pytest", "pyinstaller", "pillow", "colorama", "pefile", "pywin32-ctypes"]


def wine(*words: str | Path, **variables: str) -> int:
    """Runs a command under Wine, where Python starts only if its streams are pipes."""
    command = ["wine", *map(str, words)]
    pipes = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipes, stdout=pipes, stderr=subprocess.STDOUT, env=ENVIRONMENT | variables, cwd=ROOT
    ) as process:
        assert process.stdout
        shutil.copyfileobj(process.stdout, sys.stdout.buffer)
    return process.returncode


def pip(*words: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", *words], check=True)


def set_up() -> None:
    for stale in (WORK / "wheel", ROOT / "build/lib"):
        shutil.rmtree(stale, ignore_errors=True)
    pip("wheel", "--quiet", "--no-deps", "--wheel-dir", WORK / "wheel", ROOT)
    (wheel,) = (WORK / "wheel").glob("*.whl")
    install = ["install", "--quiet", "--upgrade", "--platform", "win_amd64", "--only-binary", ":all:", "--target"]
    if PYTHON.exists():
        pip(*install, PACKAGES, "--no-deps", wheel)
        return
    create = ["micromamba", "create", "--yes", "--quiet", "--platform", "win-64", "--channel", "conda-forge"]
    subprocess.run([*create, "--prefix", str(PYTHON.parent), "python=3.11"], check=True)
    pip(*install, PACKAGES, "--python-version", "3.11", wheel, *TOOLS)
    wine("wineboot", "--init")
    wine("winecfg", "-v", "win10")


def main(words: list[str]) -> int:
    set_up()
    tests = ["-m", "pytest", "--noconftest", "-p", "no:cacheprovider", "tests/portable"]
    tests += [word for word in words if word != "--app"]
    status = wine(PYTHON, *tests)
    if status or "--app" not in words:
        return status
    folders = ["--distpath", "build/wine/dist", "--workpath", "build/wine/work"]
    libraries = f"Z:{PYTHON.parent / 'Library/bin'}"  # where conda keeps the DLLs of Python's own modules
    status = wine(PYTHON, "-m", "PyInstaller", "--noconfirm", *folders, "scripts/app.spec", WINEPATH=libraries)
    if status:
        return status
    app = WORK / "dist/CheckpointDoctor"
    shutil.copy(PYTHON.with_name("ucrtbase.dll"), app)  # Wine's own lacks functions that NumPy calls
    return wine(PYTHON, *tests, DOCTOR=f"Z:{app / 'checkpoint-doctor.exe'}")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
