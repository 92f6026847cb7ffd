"""A folder of images with one subfolder for each class, and what a checkpoint says about its classes and its input."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...base.findings import BadRequest
from ...base.progress import allow_cancel
from ...base.wording import short_list
from ...core.checkpoint import Checkpoint

SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".pgm", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_CLASS_TABLES = ("class_to_idx", "label2id", "id2label", "idx_to_class", "classes", "class_names", "label_names")


@dataclass(frozen=True)
class ImageFolder:
    classes: list[str]  # in the order that torchvision's ImageFolder gives them
    files: list[tuple[str, int]]  # each image, with its place in `classes`


def list_images(root: Path) -> ImageFolder:
    classes = sorted(entry.name for entry in os.scandir(root) if entry.is_dir() and not _is_hidden(entry.name))
    if classes and _SPLITS.issuperset(name.lower() for name in classes):
        detail = f"Choose one of its subfolders: {short_list(classes)}."
        raise BadRequest.of("bad-request", f"{root} holds the splits of a data set", detail)
    files = []
    for number, name in enumerate(classes):
        for folder, inner, names in os.walk(root.absolute() / name):
            allow_cancel()
            inner[:] = sorted(entry for entry in inner if not _is_hidden(entry))
            images = (file for file in sorted(names) if file.lower().endswith(SUFFIXES) and not _is_hidden(file))
            files += [(os.path.join(folder, file), number) for file in images]
    if not files:
        detail = "Put the images of each class in a subfolder with the name of that class."
        raise BadRequest.of("bad-request", f"{root} has no subfolder with images", detail)
    return ImageFolder(classes, files)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def stated_classes(names: list[str], *records: Any) -> list[int] | None:
    """The output for each class, if a config or a checkpoint names them all."""
    for record in records:
        if isinstance(record, dict):
            for key in _CLASS_TABLES:
                numbers = _numbers_by_name(record.get(key))
                if all(name in numbers for name in names):
                    return [numbers[name] for name in names]
    return None


def _numbers_by_name(table: Any) -> dict[str, int]:
    if isinstance(table, list | tuple):
        return {str(name): number for number, name in enumerate(table)}
    if not isinstance(table, dict):
        return {}
    if all(isinstance(number, int) for number in table.values()):
        return {str(name): number for name, number in table.items()}
    return {str(name): int(number) for number, name in table.items() if str(number).isdecimal()}


def preprocessor_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    folder = checkpoint.path if checkpoint.path.is_dir() else checkpoint.path.parent
    file = folder / "preprocessor_config.json"
    if not file.is_file():
        return None
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise BadRequest.of("bad-request", f"{file} is not a JSON object", f"{error}.") from error
