"""Reports the tensors whose shape is not the model's, and offers to resize those that can be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from ...base.edit import Edit
from ...base.findings import Finding, Fix
from ...base.wording import counted, shape_text, short_list
from ...core.shape import Shape
from ...edits.cast import casts_for
from ...edits.fill import Resize
from ...edits.keys import Tie
from ...edits.resample import AdaptChannels, ResampleGrid
from ...edits.whole import Configure
from ...matching.axes import MOST_CHANNELS
from ..check import Check, Stage, has_target
from ..context import CheckContext, Growth
from ..initial_values import initialised, spread
from .advice import fitting_arguments, last_layer, share_text
from .bias_tables import resampled_bias_table
from .positions import METHODS, grow, is_image_grid, is_position_table

CODES = {
    "shape-mismatch": "A tensor has another shape than the model's. The message first gives the argument that would "
    "make the model fit; the fix makes a new head, or resizes a vocabulary, input channels or a position table.",
    "dtype-mismatch": "MindSpore's strict load refuses a float of another width. The fix casts it.",
}
MOST_TOKENS = 8  # class, distillation and register tokens before a grid


@dataclass
class Remedy:
    what: str
    edits: list[Edit]
    argument: str = ""  # The shapes suggest that this would make the model fit the file instead.


def check(context: CheckContext) -> Iterator[Finding]:
    if not context.target:
        return
    yield from _dtypes(context)
    if not (keys := context.fit.mismatched):
        return
    shapes = context.checkpoint.weights.shapes
    slots = context.target.slots
    remedies = _remedies(context, context.options.new_positions)
    advice = ""
    if arguments := fitting_arguments(context):
        advice = f"The file is probably right: it fits the model that is built with {arguments}. "
    elif context.target.found:
        advice = "No values of the model's arguments were found that give it the file's shapes. "
    elif signs := short_list(dict.fromkeys(remedy.argument for remedy in remedies.values() if remedy.argument)):
        advice = f"The file is probably right, and its shapes suggest that it was trained with {signs}. "
    unknown = [key for key, remedy in remedies.items() if not remedy.edits]
    fix = None
    choices = []
    if unknown:
        offer = f"No values can be made up for {short_list(unknown)}."
    else:
        offer = "The file can also be changed to fit, but the model then needs training."
        fix = _fix(context, "Resize", remedies)
        if any(remedy.what == "position table resized" for remedy in remedies.values()):
            others = [method for method in get_args(Growth) if method != context.options.new_positions]
            choices = [_fix(context, f"Resize: {METHODS[m].lower()}", _remedies(context, m)) for m in others]
    sizes = (
        f"{keys[0]} is {shape_text(shapes[keys[0]])} in the file and {shape_text(slots[keys[0]].shape)} in the model"
    )
    yield Finding(
        "shape-mismatch",
        "error",
        f"The file and the model differ in the shape of {counted(len(keys), 'tensor')}",
        f"{advice}{sizes}. {share_text(context)}. {offer}",
        tuple(keys),
        fix,
        tuple(choices),
        f"size mismatch for {keys[0]}",
        doubts_target=True,
    )


def _fix(context: CheckContext, title: str, remedies: dict[str, Remedy]) -> Fix:
    assert context.target
    shapes = context.checkpoint.weights.shapes
    slots = context.target.slots
    evidence = [f"{k}: {shape_text(shapes[k])} → {shape_text(slots[k].shape)}, {r.what}" for k, r in remedies.items()]
    edits = tuple(edit for remedy in remedies.values() for edit in remedy.edits)
    return Fix(title, edits, "review", "needs training", tuple(evidence))


def _remedies(context: CheckContext, method: Growth) -> dict[str, Remedy]:
    assert context.target
    shapes = context.checkpoint.weights.shapes
    slots = context.target.slots
    sizes = {key: (shapes[key] or (), slots[key].shape or ()) for key in context.fit.mismatched}
    vocabularies = {
        (old[0], new[0])
        for key, (old, new) in sizes.items()
        if _only_axis(old, new) == 0 and _is_embedding(key, slots[key].layer) and not is_position_table(key, old)
    }
    first = {key: next(k for k in tie if k in sizes) for tie in context.target.ties for key in tie if key in sizes}
    return {
        key: Remedy(f"tied to {first[key]}", [Tie(first[key], key)])
        if first.get(key, key) != key
        else _remedy(context, key, old, new, vocabularies, method)
        for key, (old, new) in sizes.items()
    }


def _remedy(
    context: CheckContext, key: str, old: Shape, new: Shape, vocabularies: set[tuple[int, int]], method: Growth
) -> Remedy:
    assert context.target
    weights = context.checkpoint.weights
    axis = _only_axis(old, new)
    is_float = key in weights.tensors and weights.tensors[key].dtype.kind == "float"
    if is_float and (table := resampled_bias_table(key, old, new)):
        return Remedy("bias table resampled", [table], f"window_size={(table.old[0] + 1) // 2}")
    if is_float and is_position_table(key, old) and len(old) == len(new) and old[-1] == new[-1]:
        if not is_image_grid(key, old, weights.shapes):
            if axis == len(old) - 2:
                edits = grow(context, key, new[-2], method)
                return Remedy("position table resized", edits, f"max_position_embeddings={old[-2]}")
        elif grid := _grid(context, key, old, new):
            return _grid_remedy(grid)
    elif is_float and axis == 0 and (old[0], new[0]) in vocabularies:
        std = spread(context.target.config, context.checkpoint.config) or 0.02
        edits = [Resize(key, 0, new[0], "zeros" if len(old) == 1 else "random", std)]
        if (context.checkpoint.config or {}).get("vocab_size") == old[0]:
            edits.append(Configure("vocab_size", new[0]))
        return Remedy("learned rows kept", edits, f"vocab_size={old[0]}")
    elif is_float and axis == 1 and len(old) > 2 and min(old[1], new[1]) <= MOST_CHANNELS:
        return Remedy("input channels adapted", [AdaptChannels(key, new[1])], f"in_chans={old[1]}")
    edit = initialised(key, context.target, replaces=True)
    is_head = axis == 0 and len(old) == 2 and key == last_layer(context.target)
    argument = f"{old[0]} {'class' if old[0] == 1 else 'classes'} (num_classes={old[0]})" if is_head else ""
    return Remedy("made anew", [edit] if edit else [], argument)


def _grid_remedy(grid: ResampleGrid) -> Remedy:
    if grid.new_extra is None:
        return Remedy("grid resampled", [grid], f"an image size that gives {shape_text(grid.old)} patches")
    what = "grid kept" if grid.old == grid.new else "grid resampled"
    before = f"{counted(grid.extra, 'token')} before the {shape_text(grid.old)} patches"
    return Remedy(f"{what}, with {grid.new_extra} of the tokens before it in place of {grid.extra}", [grid], before)


def _is_embedding(key: str, layer: str) -> bool:
    return "Embedding" in layer or (not layer and any(word in key for word in ("embed", "wte", "shared")))


def _only_axis(old: Shape, new: Shape) -> int | None:
    axes = [axis for axis, (a, b) in enumerate(zip(old, new, strict=False)) if a != b]
    return axes[0] if len(axes) == 1 and len(old) == len(new) else None


def _grid(context: CheckContext, key: str, old: Shape, new: Shape) -> ResampleGrid | None:
    if len(old) == 4:
        return ResampleGrid(key, old[1:3], new[1:3])
    assert context.target
    size = (context.target.build or {}).get("args", {}).get("img_size")
    height, width = size if isinstance(size, list | tuple) else (1, 1)
    before = _square_grid(old[-2])
    if not before:
        return None
    side, extra = before
    # The same tokens before another grid; else other tokens before the same grid; else both differ.
    counts = [extra, new[-2] - side * side, *range(MOST_TOKENS + 1)]
    for count in counts:
        patches = new[-2] - count
        if not 0 <= count <= MOST_TOKENS or patches <= 0:
            continue
        rows = round(math.sqrt(patches * height / width))
        if rows and rows * round(rows * width / height) == patches:
            return ResampleGrid(key, (side, side), (rows, patches // rows), extra, None if count == extra else count)
    return None


def _square_grid(rows: int) -> tuple[int, int] | None:
    """Returns the side of a square grid with this many rows, and how many tokens come before the grid."""
    side = math.isqrt(rows)
    extra = rows - side * side
    return (side, extra) if side and extra <= MOST_TOKENS else None


def _dtypes(context: CheckContext) -> Iterator[Finding]:
    assert context.target
    if not context.target.framework.casts_on_load and (casts := casts_for(context.checkpoint, context.target)):
        keys = tuple(key for cast in casts for key in cast.keys or ())
        title = f"The model wants {short_list([cast.dtype for cast in casts])} for {counted(len(keys), 'tensor')}"
        fix = Fix("Cast", tuple(casts), "review", "lossy")
        yield Finding("dtype-mismatch", "error", title, "MindSpore's strict load does not cast.", keys, fix)


CHECK = Check("shape_mismatch", check, Stage.MISFITS, CODES, applies=has_target, after=("wrong_architecture",))
