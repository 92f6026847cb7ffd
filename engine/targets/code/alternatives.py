"""Reads which other values a model's settings can take, for the search to try."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...core.checkpoint import Checkpoint
from ...probe.child.user_code.settings import MAKE, RECORD, has_mark, leaf
from .models import Model
from .project import CONFIG_SUFFIXES, SourceFile
from .ranking import nearest
from .starts import Start

MOST_VALUES = 8
MOST_PATHS = 24
MOST_REGISTERED = 20


def alternatives(model: Model, starts: list[Start], checkpoint: Checkpoint) -> dict[str, list[Any]]:
    """Returns, for each setting's last name, the values that the code tests it for or that some start gives it."""
    found: dict[str, list[Any]] = {}
    for file in dict.fromkeys(one.file for one in model.lineage):
        for name, values in _tested_values(file):
            found.setdefault(name, []).extend(value for value in values if isinstance(value, str | int))
    for start in starts:
        for name, value in start.values.items():
            if not has_mark(value, MAKE, RECORD):
                found.setdefault(leaf(name), []).append(value)
    distinct = {name: [*{repr(value): value for value in values}.values()] for name, values in found.items()}
    paths = nearest((path for path in model.project.paths if path.endswith(CONFIG_SUFFIXES)), checkpoint)
    files = {one.name: paths[:MOST_PATHS] for one in model.parameters if one.takes_a_path}
    return {name: values[:MOST_VALUES] for name, values in distinct.items()} | files


def registered(model: Model, starts: list[Start]) -> list[list[str]]:
    """Returns the file and the name of each decorated class that a setting names as text, as `type: ResNet` does."""
    words = set(re.findall(r"'([A-Z]\w+)'", repr([start.values for start in starts])))
    found = []
    for name in sorted(words)[:MOST_REGISTERED]:
        for file in filter(None, map(model.project.file, model.project.mentioning(f"class {name}("))):
            if any(getattr(binding.node, "decorator_list", None) for binding in file.scope.chain(name)):
                found.append([file.path, name])
    return found


def _tested_values(file: SourceFile) -> Iterator[tuple[str, list[Any]]]:
    """Yields a name with values for each `act == "relu"`, `act in ("relu", "gelu")` and `ACTIVATIONS[act]`."""
    for node in ast.walk(file.tree):
        if not isinstance(node, ast.Compare | ast.Subscript):
            continue
        with suppress(ValueError, TypeError, IndexError):
            if isinstance(node, ast.Compare):
                value = ast.literal_eval(node.comparators[0])
                yield _last_word(node.left), list(value) if isinstance(node.ops[0], ast.In | ast.NotIn) else [value]
            elif not isinstance(node.slice, ast.Constant):
                chain = file.scope.chain(node.value.id) if isinstance(node.value, ast.Name) else []
                table = getattr(chain[0].node, "value", None) if chain else node.value
                if isinstance(table, ast.Dict):
                    yield _last_word(node.slice), [getattr(key, "value", None) for key in table.keys]


def _last_word(node: ast.expr) -> str:
    words: list[str] = re.findall(r"\w+", ast.unparse(node).removesuffix(".lower()"))
    return words[-1]
