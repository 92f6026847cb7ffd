"""Stores the applied edits as a recipe, which is versioned JSON that can be replayed on another file."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from ..base.edit import Edit
from ..base.findings import BadRequest
from ..base.paths import extended, real_path
from ..core.checkpoint import Checkpoint
from .adapter import ConvertAdapter, MergeAdapter
from .biases import AddZeroBias, SumBiases
from .cast import Cast
from .conventions import AdoptTorchLayout, Offset
from .everyday import Select, SetMetadata
from .fill import Initialise, Resize, Supply
from .folder import LeaveOut
from .groups import Dequantize, Fold, Reparametrize
from .guesses import Guess
from .inputs import inputs_of, stored_path
from .join import JoinParts
from .keys import Drop, Rename, RenamePattern, Reorder, Tie, Unwrap
from .layout import Fuse, Regroup, Reshape, Split, Transpose
from .norms import FoldNorm, UnfoldNorm
from .redact import Redact
from .resample import AdaptChannels, ResampleGrid
from .shadows import NameShadows
from .singular_vectors import RecomputeSingularVectors
from .training_state import DropTrainingState
from .whole import Configure, Decline, Extract, Focus, Resolve, Retag

FORMAT = "checkpoint-doctor-recipe"
VERSION = 3
EDITS: dict[str, Any] = {
    kind.op: kind
    for kinds in (
        (Rename, Unwrap, RenamePattern, Reorder, Drop, Tie),
        (Select, SetMetadata, Redact, LeaveOut, DropTrainingState, JoinParts),
        (Dequantize, Fold, Reparametrize, RecomputeSingularVectors, FoldNorm, UnfoldNorm, NameShadows),
        (MergeAdapter, ConvertAdapter),
        (Retag, Resolve, Decline, Focus, Extract, Configure, Cast),
        (Transpose, Reshape, Regroup, Fuse, Split, AdoptTorchLayout, Offset),
        (AddZeroBias, SumBiases, Guess),
        (Initialise, Supply, Resize, ResampleGrid, AdaptChannels),
    )
    for kind in kinds
}


def recipe_text(edits: Sequence[Edit], folder: Path | None = None) -> str:
    """Returns a recipe's JSON. The inputs' paths are relative to `folder`, where it will be saved, if one is given."""
    inputs = inputs_of(edits)
    names = {checkpoint: name for name, checkpoint in inputs.items()}
    recipe = {
        "format": FORMAT,
        "version": VERSION,
        "inputs": {name: stored_path(checkpoint.path, folder) for name, checkpoint in inputs.items()},
        "steps": [{"op": edit.op, **vars(edit)} for edit in edits],
    }
    return json.dumps(recipe, indent=1, default=names.__getitem__) + "\n"


def read_recipe(
    path: Path, open_input: Callable[[Path], Checkpoint] | None = None, paths: Mapping[str, Path] | None = None
) -> list[Edit]:
    """Reads a recipe's edits. `paths` replace those that the recipe has for its inputs.

    Each version only added steps and optional fields, so an older recipe is read as it is.
    """
    try:
        recipe = json.loads(path.read_bytes())
        if not isinstance(recipe, dict) or recipe.get("format") != FORMAT:
            raise ValueError("it is JSON of another kind")
        version: Any = recipe.get("version")
        if not _is(version, int) or version == 0:
            raise ValueError(f"its version is {json.dumps(version)}, and must be a number such as {VERSION}")
        if version > VERSION:
            raise ValueError(f"it has version {version}, and this release reads up to {VERSION}; upgrade")
        places = _input_paths(path, recipe.get("inputs", {}), paths or {})
        inputs = {name: open_input(place) for name, place in places.items()} if open_input else {}
        return [_edit(number, step, inputs) for number, step in enumerate(recipe["steps"], 1)]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise BadRequest.of("bad-request", f"{path.name} is not a usable recipe", f"The reason: {error}.") from error


def _input_paths(recipe: Path, stored: Any, given: Mapping[str, Path]) -> dict[str, Path]:
    if not _is(stored, dict[str, str]):
        raise ValueError('its "inputs" are not paths by name')
    if unknown := sorted(given.keys() - stored.keys()):
        raise ValueError(f'it has no input named "{unknown[0]}"')
    folder = real_path(recipe.parent)  # Windows does not follow .. in an extended path
    places = {name: extended(given.get(name) or folder / text) for name, text in stored.items()}
    for name, place in places.items():
        if not place.exists():
            title = f'The input "{name}" of {recipe.name} is missing'
            hint = f"Give its place with --recipe-input {name}=PATH."
            raise BadRequest.of("bad-request", title, f"There is no {place}.", hint=hint)
    return places


def _edit(number: int, step: Any, inputs: Mapping[str, Checkpoint]) -> Edit:
    if not isinstance(step, dict) or step.get("op") not in EDITS:
        raise ValueError(f"step {number} is of no known kind")
    kind = EDITS[step["op"]]
    hints = get_type_hints(kind)
    fields = {key: value for key, value in step.items() if key != "op"}
    for key, value in fields.items():
        hint = hints.get(key)
        if isinstance(value, str) and Checkpoint in (hint, *get_args(hint)):
            if value not in inputs:
                raise ValueError(f'step {number} needs the input "{value}"')
            fields[key] = inputs[value]
    edit: Edit = kind(**fields)
    for field in dataclasses.fields(kind):
        if not _is(getattr(edit, field.name), hints[field.name]):
            raise ValueError(f'step {number} has a wrong "{field.name}"')
    return edit


def _is(value: Any, hint: Any) -> bool:
    origin, inner = get_origin(hint), get_args(hint)
    if origin is Literal:
        return value in inner
    if origin in (Sequence, list):
        return isinstance(value, list | tuple) and all(_is(item, inner[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_is(item, inner[1]) for item in value.values())
    if origin is not None:
        return any(_is(value, option) for option in inner)
    return isinstance(value, int | float) if hint is float else type(value) is hint and (hint is not int or value >= 0)
