"""Reads the user's code, without running it, for the wrapping that their own loader expects."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..core.architecture import Architecture

MOST_FILES = 100
LARGEST_FILE = 1 << 20
_NOT_A_MODEL = re.compile(r"opt|sched|scaler|ema|amp\b", re.IGNORECASE)


def is_lightning_module(target: Architecture | None) -> bool:
    """Tells whether the target is a class that derives from LightningModule, in the files that define it."""
    if not target or not target.build:
        return False
    bases: dict[str, list[str]] = {}
    for node in _nodes(_model_files(target), "class "):
        if isinstance(node, ast.ClassDef):
            bases.setdefault(node.name, [ast.unparse(base).rpartition(".")[2] for base in node.bases])
    ancestors = [target.build["name"]]
    for name in ancestors:
        ancestors += bases.pop(name, [])
    return "LightningModule" in ancestors


def key_that_loader_reads(target: Architecture | None) -> str | None:
    """Returns the key in load_state_dict(checkpoint["key"]), if all the code near the model agrees on one."""
    files = _model_files(target) if target else []
    if not files:
        return None
    neighbours = sorted(files[0].parent.glob("*.py"))
    if (files[0].parent / "__init__.py").exists() or files[0].parent.name in ("model", "models"):
        neighbours += sorted(files[0].parent.parent.glob("*.py"))
    keys: set[str | None] = set()
    for node in _nodes([*files, *neighbours], "load_state_dict"):
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.args):
            continue
        if node.func.attr == "load_state_dict" and not _NOT_A_MODEL.search(ast.unparse(node.func.value)):
            keys.add(_key_of(node.args[0]))
    return keys.pop() if len(keys) == 1 else None


def _key_of(node: ast.expr) -> str | None:
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
        return node.slice.value
    return None


def _model_files(target: Architecture) -> list[Path]:
    if not target.build or not target.found:
        return []
    return [Path(target.build["library"]), *target.found.files]


def _nodes(files: list[Path], word: str) -> Iterator[ast.AST]:
    """Yields the syntax of each file that has this word. A file that cannot be read says nothing."""
    for file in list(dict.fromkeys(files))[:MOST_FILES]:
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            if file.suffix == ".py" and file.stat().st_size < LARGEST_FILE:
                source = file.read_bytes()
                if word.encode() in source:
                    yield from ast.walk(ast.parse(source))
