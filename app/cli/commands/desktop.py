"""checkpoint-doctor desktop"""

from argparse import Namespace
from collections.abc import Iterator

from ... import desktop
from ..replies import Reply


def replies(arguments: Namespace) -> Iterator[Reply]:
    files = [str(file) for file in (desktop.install() if arguments.action == "install" else desktop.remove())]
    done = "Installed" if arguments.action == "install" else "Removed"
    yield Reply({"files": files}, lambda: [f"{done} {file}" for file in files] or ["Nothing was installed."])
