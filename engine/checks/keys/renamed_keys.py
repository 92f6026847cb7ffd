"""Finds that the file has the model's layers under other names, or with their values in another order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ...base.findings import Finding, Fix, Topic
from ...base.frameworks import PADDLE
from ...base.pair import Pair
from ...base.wording import counted, short_list
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...core.names import child, leaf, parent, pattern, summarise
from ...matching.layers import Shapes
from ...matching.ordering import has_real_order
from ...matching.pair_edits import edits_for, guesses_of
from ...targets.identify import identify
from ..check import Check, Stage, has_target
from ..context import CheckContext

if TYPE_CHECKING:
    from ...matching.plan import Plan

CODES = {
    "renamed-keys": "Layers have other names, are fused or split, or follow another library's layout. The fix "
    "shows each pair with its evidence; what the evidence does not decide stays unmatched.",
    "unconfirmed-order": "Layers of one shape were paired by their order alone, and no run confirmed it. "
    "This is an error until a run beside the source model confirms it. Once accepted, it is a warning.",
    "unconfirmed-layout": "The order of values inside a tensor was taken to be the usual one, and no run confirmed it. "
    "This is an error until a run beside the source model confirms it. Once accepted, it is a warning.",
    "unknown-row-order": "Attention rows may need another order, and nothing tells the size of a head, or how one side "
    "pairs them for rotary positions. The window offers each answer as a choice.",
}
# PyTorch renames these itself when it loads.
_OLD_WEIGHT_NORM = {"weight_g": "parametrizations.weight.original0", "weight_v": "parametrizations.weight.original1"}
_PROVE = "Or give the model that the file was made with, and both models are run and compared."


def check(context: CheckContext) -> Iterator[Finding]:
    if not context.target or not (context.fit.mismatched or (context.fit.missing and context.fit.unexpected)):
        return
    shapes = context.checkpoint.weights.shapes
    plan = _plan(context.checkpoint, context.target)
    converted = [pair for pair in plan.pairs if _torch_converts(pair)]
    pairs = [pair for pair in plan.pairs if not _torch_converts(pair)]
    if converted:
        yield _old_weight_norm(converted, shapes)
    if pairs:
        yield _renamed(pairs, shapes)
    yield from (guess.finding() for guess in guesses_of(pairs) if not guess.is_recorded_on(context.checkpoint))
    if plan.open_keys:
        yield _unknown_rows(plan, shapes)


def _plan(checkpoint: Checkpoint, target: Architecture) -> "Plan":
    from ...matching.plan import Source, match  # The matcher is large, and most diagnoses do without it.

    weights = checkpoint.weights
    dtypes = {key: tensor.dtype.name for key, tensor in weights.tensors.items()}
    moves = (move for step in checkpoint.steps for move in step.moves)
    source = Source(
        weights.shapes,
        checkpoint.ordered and has_real_order(weights.shapes, dtypes),
        checkpoint.config or {},
        checkpoint.metadata,
        checkpoint.operands,
        inputs_first=checkpoint.framework is PADDLE,
        rearranged=frozenset(str(name) for move in moves if not move.values_kept for name in move.new),
        is_catalogued=bool(identify(weights.shapes)),
    )
    is_catalogued = bool(identify({key: slot.shape for key, slot in target.slots.items()}))
    return match(source, target, is_catalogued=is_catalogued)


def _torch_converts(pair: Pair) -> bool:
    old = pair.old[0]
    return leaf(old) in _OLD_WEIGHT_NORM and pair.new == (child(parent(old), _OLD_WEIGHT_NORM[leaf(old)]),)


def _old_weight_norm(pairs: list[Pair], shapes: Shapes) -> Finding:
    return Finding(
        "renamed-keys",
        "info",
        f"The file has {counted(len(pairs), 'key')} under weight norm's old names",
        "PyTorch renames weight_g and weight_v when it loads them, so they do no harm. An export has the new names.",
        tuple(pair.old[0] for pair in pairs),
        Fix("Rename", edits_for(pairs, shapes), evidence=_evidence(pairs)),
        topic=Topic.KEYS,
        is_faithful=True,
        moves_tensors=True,
        assumes_target=True,
    )


def _renamed(pairs: list[Pair], shapes: Shapes) -> Finding:
    keys = tuple(key for pair in pairs for key in pair.old)
    old, new = pairs[0].old[0], pairs[0].new[0]
    return Finding(
        "renamed-keys",
        "error",
        f"{counted(len(keys), 'key')} of the file fit the model under another name or layout",
        f"For example, {old} → {new}. Names and shapes cannot show that two models compute the same thing, so look "
        "over the pairs and evaluate the result.",
        keys,
        _fix("Rename", pairs, shapes),
        symptom=f"size mismatch for {new}" if old == new else f'Missing key(s) in state_dict: "{new}", …',
        topic=Topic.KEYS,
        is_faithful=True,
        moves_tensors=True,
        assumes_target=True,
    )


def _fix(title: str, pairs: Sequence[Pair], shapes: Shapes) -> Fix:
    return Fix(title, edits_for(pairs, shapes), "review", evidence=_evidence(pairs), pairs=tuple(pairs))


def _evidence(pairs: Sequence[Pair]) -> tuple[str, ...]:
    """Returns one line for each kind of pair. Where a line's indices change, it says how."""
    groups: dict[tuple[str, str], list[Pair]] = defaultdict(list)
    for pair in pairs:
        why = f"{pair.reason}; {pair.layout}" if pair.layout else pair.reason
        groups[_arrow(map(pattern, pair.old), map(pattern, pair.new)), why].append(pair)
    lines = []
    for (names, why), members in groups.items():
        if len(members) == 1:
            lines.append(f"{_arrow(members[0].old, members[0].new)}  ({why})")
            continue
        moves = [(_indices(pair.old[0]), _indices(pair.new[0])) for pair in members]
        if any(old != new for old, new in moves):
            why += f"; indices {short_list([f'{old} → {new}' for old, new in moves], most=4)}"
        lines.append(f"{names}  ({why}) ×{len(members)}")
    return tuple(lines)


def _arrow(old: Iterable[str], new: Iterable[str]) -> str:
    return f"{' + '.join(old)} → {' + '.join(new)}"


def _indices(key: str) -> str:
    return ".".join(segment for segment in key.split(".") if segment.isdigit())


def _unknown_rows(plan: "Plan", shapes: Shapes) -> Finding:
    if plan.lacks_rotary:
        title = "One side pairs neighbouring rows for its rotary positions, and nothing tells whether the other does"
        advice = f"Reorder the rows if its code splits each head into halves, as rotate_half does. {_PROVE}"
    else:
        title = "The model has the rows of its attention heads in another order, and nothing tells their size"
        advice = (
            "Choose the model's config.json or its code as the target, or put a config.json with num_attention_heads "
            "beside the file."
        )
    return Finding(
        "unknown-row-order",
        "error",
        title,
        f"{short_list(summarise(plan.open_keys))} would load in any order, and be right in only one. {advice}",
        tuple(plan.open_keys),
        choices=tuple(_fix(answer, pairs, shapes) for answer, pairs in plan.answers.items()),
        hint="Choose in the window, or pass --source-arch.",
        topic=Topic.KEYS,
        stops_checks=True,
        is_faithful=True,
        moves_tensors=True,
    )


CHECK = Check(
    "renamed_keys", check, Stage.REPAIRS, CODES, applies=has_target, after=("stacked_experts", "folded_norms")
)
