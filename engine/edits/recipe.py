"""Recipes: the applied edits as versioned JSON, to replay on another file."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from ..base.edit import Edit
from ..base.findings import BadRequest, Refusal
from ..core.checkpoint import Checkpoint
from .base import apply_edits
from .cast import Cast
from .fill import Initialise, Resize, Supply
from .keys import Drop, Rename, RenamePattern, Tie, Unwrap
from .layout import Fuse, Regroup, Reshape, Split, Transpose
from .resample import AdaptChannels, ResampleGrid
from .whole import Configure, Extract, Focus, Resolve, Retag

FORMAT = "checkpoint-doctor-recipe"
VERSION = 1
EDITS: dict[str, Any] = {
    kind.op: kind
    for kinds in (
        (Retag, Resolve, Focus, Extract, Configure, Cast),
        (Rename, Unwrap, RenamePattern, Drop, Tie),
        (Transpose, Reshape, Regroup, Fuse, Split),
        (Initialise, Supply, Resize, ResampleGrid, AdaptChannels),
    )
    for kind in kinds
}


def recipe_text(edits: Iterable[Edit]) -> str:
    steps = [{"op": edit.op, **vars(edit)} for edit in edits]
    return json.dumps({"format": FORMAT, "version": VERSION, "steps": steps}, indent=1) + "\n"


def read_recipe(path: Path) -> list[Edit]:
    try:
        recipe = json.loads(path.read_bytes())
        if not isinstance(recipe, dict) or recipe.get("format") != FORMAT:
            raise ValueError("it is JSON of another kind")
        if recipe["version"] != VERSION:
            raise ValueError(f"it has version {recipe['version']}, and this release reads {VERSION}; upgrade")
        return [_edit(number, step) for number, step in enumerate(recipe["steps"], 1)]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise BadRequest.of("bad-request", f"{path.name} is not a usable recipe", f"{error}.") from error


def replay(checkpoint: Checkpoint, edits: Sequence[Edit]) -> Checkpoint:
    """A recipe may have been edited by hand, so a value that makes no sense is a misfit too."""
    try:
        return apply_edits(checkpoint, edits)
    except (ValueError, KeyError, IndexError, EOFError) as error:
        raise Refusal.of("edit-misfit", "A step of the recipe does not fit this file", f"{error!r}.") from error


def _edit(number: int, step: Any) -> Edit:
    if not isinstance(step, dict) or step.get("op") not in EDITS:
        raise ValueError(f"step {number} is of no known kind")
    kind = EDITS[step["op"]]
    edit: Edit = kind(**{key: value for key, value in step.items() if key != "op"})
    hints = get_type_hints(kind)
    for field in dataclasses.fields(kind):
        if not _is(getattr(edit, field.name), hints[field.name]):
            raise ValueError(f'step {number} has a wrong "{field.name}"')
    return edit


def _is(value: Any, hint: Any) -> bool:
    origin, inner = get_origin(hint), get_args(hint)
    if origin is Literal:
        return value in inner
    if origin is Sequence:
        return isinstance(value, list | tuple) and all(_is(item, inner[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_is(item, inner[1]) for item in value.values())
    if origin is not None:
        return any(_is(value, option) for option in inner)
    return isinstance(value, int | float) if hint is float else type(value) is hint and (hint is not int or value >= 0)
