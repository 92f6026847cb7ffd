"""Lists a folder of images with one subfolder for each class, and matches those classes to a model's labels."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...base.findings import BadRequest
from ...base.frozen import frozen
from ...base.progress import allow_cancel
from ...base.wording import short_list
from ...core.checkpoint import Checkpoint

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
# Every other file is given to Pillow, so that an image under an odd name is scored or named, and never passed over.
_NOT_AN_IMAGE = re.compile(
    r".*\.(txt|csv|tsv|jsonl?|xml|ya?ml|md|html?|ini|db|log|py|ipynb|cache)|license|readme", re.I
)
_LOOKS_LIKE_AN_IMAGE = re.compile(r".*\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|p[pg]m|heic|avif)", re.I)


@frozen()
class ImageFolder:
    classes: list[str]  # They are in the order that torchvision's ImageFolder gives them.
    files: list[tuple[str, int]]  # Each image comes with the place of its class in `classes`.
    unlabelled: list[str]  # These images lie outside the subfolders, and so have no class.


def list_images(root: Path) -> ImageFolder:
    entries = sorted(entry for entry in root.absolute().iterdir() if not _is_hidden(entry.name))
    classes = sorted(entry.name for entry in entries if entry.is_dir())
    if classes and _SPLITS.issuperset(name.lower() for name in classes):
        detail = f"Choose one of its subfolders: {short_list(classes)}."
        raise BadRequest.of("bad-request", f"{root} holds the splits of a data set", detail)
    files = [(file, number) for number, name in enumerate(classes) for file in _files_under(root.absolute() / name)]
    if not files:
        detail = "Put the images of each class in a subfolder with the name of that class."
        raise BadRequest.of("bad-request", f"{root} has no subfolder with images", detail)
    unlabelled = [str(entry) for entry in entries if _LOOKS_LIKE_AN_IMAGE.fullmatch(entry.name) and entry.is_file()]
    return ImageFolder(classes, files, unlabelled)


def _files_under(top: Path) -> Iterator[str]:
    """Follows links to folders, as ImageFolder does, but enters each folder once."""

    def fail(error: OSError) -> None:
        raise error

    entered = {os.path.realpath(top.parent)}
    for folder, inner, names in os.walk(top, onerror=fail, followlinks=True):
        allow_cancel()
        if os.path.realpath(folder) in entered:
            inner.clear()
            continue
        entered.add(os.path.realpath(folder))
        inner[:] = sorted(name for name in inner if not _is_hidden(name))
        for name in sorted(names):
            if not _is_hidden(name) and not _NOT_AN_IMAGE.fullmatch(name):
                yield os.path.join(folder, name)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def outputs_by_name(classes: list[str], labels: Mapping[int, str]) -> dict[str, int]:
    """Returns the output of each class that the model's labels name beyond doubt.

    Where no label is spelled just as the class is, letter case and separators do not count, and a label such as
    "tabby, tabby cat" answers to each of its parts.
    """
    exact: dict[str, set[int]] = {}
    loose: dict[str, set[int]] = {}
    for number, label in labels.items():
        exact.setdefault(label, set()).add(number)
        for spelling in (label, *label.split(",")):
            loose.setdefault(_plain(spelling), set()).add(number)
    found = {name: exact.get(name) or loose.get(_plain(name), set()) for name in classes}
    return {name: min(numbers) for name, numbers in found.items() if len(numbers) == 1}


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def preprocessor_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    folder = checkpoint.path if checkpoint.path.is_dir() else checkpoint.path.parent
    file = folder / "preprocessor_config.json"
    if not file.is_file():
        return None
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise BadRequest.of("bad-request", f"{file} is not a JSON object", f"{error}.") from error
