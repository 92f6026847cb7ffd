"""Finds matrices that are stored transposed, and kernels whose axes are in another order."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...base.edit import Edit
from ...base.findings import Finding, Fix
from ...base.frameworks import PADDLE
from ...base.pair import Pair
from ...base.wording import counted, shape_text, short_list
from ...core.architecture import Architecture
from ...core.names import leaf, parent, summarise
from ...edits.conventions import AdoptTorchLayout
from ...edits.layout import Transpose
from ...matching.axes import KERNEL_RANKS, LINEAR_LAYERS, Axes, kernel_permutations
from ...matching.layers import Shapes
from ...matching.pair_edits import edits_for
from ...matching.words import is_table
from ..check import Check, Stage, has_target
from ..context import CheckContext

CODES = {
    "transposed": "Matrices are stored as (in, out) where the model has (out, in), or the reverse; or kernels have "
    "their channels last. A square one shows nothing by itself, and follows its block or the file's framework."
}
SWAP: Axes = (1, 0)


def check(context: CheckContext) -> Iterator[Finding]:
    is_paddle = context.checkpoint.framework is PADDLE
    if not context.target or not (context.fit.mismatched or is_paddle):
        return
    shapes = context.checkpoint.weights.shapes
    present = [*context.fit.mismatched, *context.fit.loaded]
    transposed, verdicts = _matrices(present, shapes, context.target)
    if is_paddle:
        # Siblings that fit as they are show a target that has Paddle's layout too.
        linear = [key for key in verdicts if context.target.slots[key].layer in LINEAR_LAYERS]
        verdicts = {key: verdicts[key] or {True} for key in linear}
    elif not transposed:
        verdicts = {}
    kernels = _kernels(present, shapes, context.target)
    following = [key for key, verdict in verdicts.items() if verdict == {True}]
    unsure = [key for key, verdict in verdicts.items() if len(verdict) == 2]
    pairs = [_pair(key, SWAP, "shapes") for key in transposed]
    pairs += [_pair(key, axes, "shapes") for key, axes in kernels.items()]
    pairs += [_pair(key, SWAP, "Paddle's layout" if is_paddle else "siblings") for key in following]
    if not pairs:
        return
    if is_paddle:
        pairs = [replace(pair, after=(AdoptTorchLayout(),)) for pair in pairs]
    keys = tuple(pair.old[0] for pair in pairs)
    finding = Finding(
        "transposed",
        "error",
        f"The file stores {counted(len(keys), 'weight')} transposed",
        _detail(keys[0], shapes, context.target, following),
        keys,
        stops_checks=True,
        assumes_target=True,
        is_faithful=True,
        moves_tensors=True,
    )
    if not unsure:
        symptom = f"size mismatch for {keys[0]}" if transposed or kernels else ""
        yield replace(finding, fix=_fix("Transpose", pairs), symptom=symptom)
        return
    doubt = f"The siblings of {short_list(unsure)} disagree, so you must say whether those square ones are too."
    squares = [_pair(key, SWAP, "your choice") for key in unsure]
    choices = (_fix("Transpose, except the square ones", pairs), _fix("Transpose the square ones too", pairs + squares))
    yield replace(finding, detail=f"{finding.detail} {doubt}", choices=choices)


def _matrices(keys: list[str], shapes: Shapes, target: Architecture) -> tuple[list[str], dict[str, set[bool]]]:
    """Returns the matrices whose shape shows a transpose, and for each square one the verdicts of its siblings."""
    votes: dict[tuple[str, str], set[bool]] = defaultdict(set)
    transposed = []
    squares = []
    for key in keys:
        shape = shapes[key]
        slot = target.slots[key]
        if not shape or len(shape) != 2 or slot.shape not in (shape, shape[::-1]):
            continue
        if shape != slot.shape:
            transposed.append(key)
        if not _is_linear(key, slot.layer):
            continue
        if shape[0] == shape[1]:
            squares.append(key)
        else:
            for block in _blocks(key):
                votes[block, _family(slot.layer)].add(shape != slot.shape)
    verdicts = {}
    for key in squares:
        places = [(block, _family(target.slots[key].layer)) for block in _blocks(key)]
        verdicts[key] = next((votes[place] for place in places if place in votes), set())
    return transposed, verdicts


def _is_linear(key: str, layer: str) -> bool:
    is_looked_up = layer == "Embedding" if layer else is_table(parent(key))
    return leaf(key) in ("weight", "in_proj_weight") and not is_looked_up


def _family(layer: str) -> str:
    return "Linear" if layer in ("MultiheadAttention", "NonDynamicallyQuantizableLinear") else layer


def _blocks(key: str) -> list[str]:
    """Returns the key's nearest containers and the root. Only those count, so that a very deep key costs no more."""
    segments = key.rsplit(".", 8)
    above = [".".join(segments[:count]) for count in range(len(segments) - 2, 0, -1)]
    return [*above, ""]


def _kernels(keys: list[str], shapes: Shapes, target: Architecture) -> dict[str, Axes]:
    """Returns the permutation of each kernel. One order of axes must explain every kernel of a rank."""
    by_rank: dict[int, dict[str, list[Axes]]] = defaultdict(dict)
    for key in keys:
        shape = shapes[key] or ()
        if len(shape) in KERNEL_RANKS and leaf(key) in ("weight", "kernel"):
            by_rank[len(shape)][key] = kernel_permutations(shape, target.slots[key].shape or ())
    found: dict[str, Axes] = {}
    for options in by_rank.values():
        shown = [axes for key, axes in options.items() if axes and shapes[key] != target.slots[key].shape]
        common = [axes for axes in next(iter(shown), []) if all(axes in others for others in shown)]
        if common:
            found |= dict.fromkeys(_following(options, common[0], shapes, target), common[0])
    return found


def _following(options: Mapping[str, list[Axes]], axes: Axes, shapes: Shapes, target: Architecture) -> list[str]:
    """Returns the kernels to permute. If some fit only as they are, those that fit either way are left alone."""
    fitting = [key for key in options if shapes[key] == target.slots[key].shape]
    is_mixed = any(axes not in options[key] for key in fitting)
    left = set(fitting) if is_mixed else set()
    return [key for key in options if axes in options[key] and key not in left]


def _pair(key: str, axes: Axes, reason: str) -> Pair:
    edits: tuple[Edit, ...] = (Transpose(key, axes),)
    return Pair((key,), (key,), reason, "transposed" if axes == SWAP else "axes reordered", before=edits)


def _fix(title: str, pairs: list[Pair]) -> Fix:
    keys = [pair.old[0] for pair in pairs]
    return Fix(title, edits_for(pairs, keys), "review", evidence=tuple(summarise(keys)), pairs=tuple(pairs))


def _detail(example: str, shapes: Shapes, target: Architecture, following: list[str]) -> str:
    if example in following:
        return f"Paddle stores a linear layer as (in, out). A square one, such as {example}, would load without error."
    detail = (
        f"Their axes are in another order: {example} is {shape_text(shapes[example])} in the file and "
        f"{shape_text(target.slots[example].shape)} in the model."
    )
    if following:
        detail += f" The same is taken to hold for {counted(len(following), 'square weight')} beside them."
    return detail


CHECK = Check("transposed", check, Stage.REPAIRS, CODES, applies=has_target, after=("framework_names",))
