"""Collects the settings that are written as Python: dicts, settings classes, and modules of constants."""

import ast
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...core.candidates import Source
from ...core.checkpoint import Checkpoint
from .evaluating import Evaluator, Unknown
from .project import Project, Site, SourceFile, called_name
from .ranking import Match, nearest
from .records import LINKED_FILE, MOST_FILES, ORDINARY, Record, plain

MOST_MODULES = 30
SETTINGS_NAME = re.compile(r"conf|cfg|args|param|setting|option", re.IGNORECASE)


def records_in_code(match: Match, checkpoint: Checkpoint, evaluator: Evaluator) -> list[Record]:
    """Looks in the model's file, in the files that call it, and in those whose names promise settings."""
    model, project = match.model, match.model.project
    paths = [path for path in project.code_paths if SETTINGS_NAME.search(project.relative(path))]
    if model.takes_any_keyword:  # Its settings are often a dict in a script beside it.
        paths += [path for path in project.code_paths if Path(path).parent == Path(model.file.path).parent]
    modules = filter(None, map(project.file, nearest(paths, checkpoint)[:MOST_MODULES]))
    files = dict.fromkeys([model.file, *(site.file for site, _ in match.calls), *modules])
    return [record for file in files for record in _records_in(project, file, checkpoint, evaluator)]


def _records_in(project: Project, file: SourceFile, checkpoint: Checkpoint, evaluator: Evaluator) -> list[Record]:
    """Returns the dicts, classes and constants of settings in a file. A table of variants gives a record for each."""

    def literal(node: ast.expr) -> Any:
        if isinstance(node, ast.Dict):
            pairs = zip((getattr(key, "value", None) for key in node.keys), node.values, strict=True)
            return {key: literal(inner) for key, inner in pairs}
        if isinstance(node, ast.Call) and called_name(node) == "dict":
            return {keyword.arg: literal(keyword.value) for keyword in node.keywords}
        with suppress(Unknown):
            return evaluator.evaluate(node, Site(file, node.lineno))[0]
        return ast.unparse(node).encode()  # Bytes can name the checkpoint, and are never taken for a setting.

    def assigned(statements: Iterable[ast.AST]) -> dict[str, Any]:
        assignments = (one for one in statements if isinstance(one, ast.Assign | ast.AnnAssign) and one.value)
        pairs = ((one.targets[0] if isinstance(one, ast.Assign) else one.target, one.value) for one in assignments)
        return {ast.unparse(target).rpartition(".")[2]: literal(value) for target, value in pairs if value}

    records = []
    is_settings_module = SETTINGS_NAME.search(project.relative(file.path))
    for node in file.tree.body:
        table = literal(node.value) if isinstance(node, ast.Assign) else None
        if isinstance(node, ast.ClassDef) and SETTINGS_NAME.search(node.name):
            table = assigned(ast.walk(node))
        elif is_settings_module and node is file.tree.body[0] and len(constants := assigned(file.tree.body)) > 1:
            table = constants
        if isinstance(table, dict) and table:
            has_variants = all(isinstance(inner, dict) for inner in table.values())
            for key, variant in table.items() if has_variants else [("", table)]:
                is_linked = key == checkpoint.path.stem or checkpoint.path.name in repr(variant)
                label = f"{project.relative(file.path)} line {node.lineno}"
                tier = LINKED_FILE if is_linked else ORDINARY
                records.append(Record(plain(variant) or {}, Source.FILE, label, file.path, tier))
    return records[:MOST_FILES]
