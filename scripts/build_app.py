"""Builds the wheel, and from it the standalone app, into dist/. The app holds no framework."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORK, DIST = ROOT / "build/app", ROOT / "dist"
PYTHON = WORK / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
MOST_BYTES = 450e6


def python(*words: str | Path) -> None:
    subprocess.run([PYTHON, *words], check=True, cwd=WORK)


def main() -> None:
    for stale in (WORK, DIST):
        shutil.rmtree(stale, ignore_errors=True)
    venv.create(WORK / "venv", with_pip=True)
    python("-m", "pip", "install", "build", "pyinstaller", "pillow")
    python("-m", "build", "--outdir", DIST, ROOT)
    python("-m", "pip", "install", *DIST.glob("*.whl"))  # PyInstaller cannot follow an editable install
    python("-m", "PyInstaller", "--distpath", DIST, "--workpath", WORK, ROOT / "scripts/app.spec")
    if sys.platform == "linux":  # not every library: stripping breaks those that auditwheel has patched
        patterns = ("libllvmlite.so", "libpython3*", "lib-dynload/*.so")
        subprocess.run(["strip", *(file for pattern in patterns for file in DIST.rglob(pattern))], check=True)
    size = sum(file.lstat().st_size for file in (DIST / "CheckpointDoctor").rglob("*"))
    print(f"The app is in {DIST}: {size / 1e6:.0f} MB")
    if size > MOST_BYTES:
        sys.exit(f"It must stay under {MOST_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
