"""Installs and removes the Linux desktop entry, its icon and its file associations, for one user."""

import os
import re
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path

from ..engine.base.findings import BadRequest

NAME = "checkpoint-doctor"
ENTRY = """[Desktop Entry]
Type=Application
Name=Checkpoint Doctor
Comment=Find out why a checkpoint will not load, and repair it
Exec={command} %F
Icon=checkpoint-doctor
Terminal=false
Categories=Development;
MimeType=application/x-pytorch-checkpoint;application/x-safetensors;application/x-model-checkpoint;
StartupWMClass=checkpoint-doctor
"""


def install() -> list[Path]:
    entry, icon, types = _files()
    bundled = resources.files("checkpoint_doctor.resources")
    start = [sys.executable] if getattr(sys, "frozen", False) else [sys.executable, "-P", "-m", "checkpoint_doctor.app"]
    contents = {
        entry: ENTRY.format(command=" ".join(map(_quoted, start))).encode(),
        icon: (bundled / "icon.svg").read_bytes(),
        types: (bundled / "mime-types.xml").read_bytes(),
    }
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    _refresh()
    return list(contents)


def remove() -> list[Path]:
    present = [path for path in _files() if path.exists()]
    for path in present:
        path.unlink()
    _refresh()
    return present


def _home() -> Path:
    if not sys.platform.startswith("linux"):
        raise BadRequest.of("bad-request", "Desktop entries are for Linux")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")


def _files() -> list[Path]:
    places = (f"applications/{NAME}.desktop", f"icons/hicolor/scalable/apps/{NAME}.svg", f"mime/packages/{NAME}.xml")
    return [_home() / place for place in places]


def _quoted(word: str) -> str:
    """Quotes a word of the command. The specification escapes it once as an argument, and again as a value."""
    escaped = re.sub(r'["`$\\]', r"\\\g<0>", word).replace("\\", "\\\\").replace("%", "%%").replace("\n", "\\n")
    return f'"{escaped}"'


def _refresh() -> None:
    for tool, folder in (("update-mime-database", "mime"), ("update-desktop-database", "applications")):
        if shutil.which(tool) and (_home() / folder).is_dir():
            subprocess.run([tool, _home() / folder], capture_output=True, check=False)
