"""Runs mypy and the layer contracts on a copy of the source, laid out as the installed package."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> int:
    stage, config = ROOT / "build/stage/checkpoint_doctor", str(ROOT / "pyproject.toml")
    shutil.rmtree(stage, ignore_errors=True)
    shutil.copytree(ROOT / "app/public", stage)
    for name in ("app", "widgets", "engine", "resources"):
        shutil.copytree(ROOT / name, stage / name, ignore=shutil.ignore_patterns("public", "__pycache__"))
    cache = ["--cache-dir", str(ROOT / "build/mypy")]
    others = [str(ROOT / "scripts"), str(ROOT / "main.py")]
    commands = (
        [sys.executable, "-m", "mypy", "--config-file", config, *cache, stage.name, *others],
        [str(Path(sys.executable).with_name("lint-imports")), config, "--no-cache"],
    )
    return max(subprocess.call(command, cwd=stage.parent) for command in commands)


if __name__ == "__main__":
    sys.exit(main())
