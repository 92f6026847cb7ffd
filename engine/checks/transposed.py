"""Matrices that are stored the other way round."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ..base.findings import Finding, Fix
from ..base.wording import counted, short_list
from ..core.names import leaf, parent, summarise
from ..edits.layout import Transpose
from .context import CheckContext

CODES = {
    "transposed": "Matrices are stored as (in, out) where the model has (out, in), or the reverse. A square one shows "
    "nothing by itself, and follows the other matrices of its block."
}


def check(context: CheckContext) -> Iterator[Finding]:
    if not context.target or not context.fit.mismatched:
        return
    shapes, slots = context.checkpoint.weights.shapes, context.target.slots
    votes: dict[tuple[str, str], set[bool]] = defaultdict(set)
    turned, squares = [], []
    for key in (*context.fit.mismatched, *context.fit.loaded):
        shape, wanted, layer = shapes[key], slots[key].shape, slots[key].layer
        if not shape or not wanted or len(shape) != 2 or wanted not in (shape, shape[::-1]):
            continue
        if shape != wanted:
            turned.append(key)
        if layer == "Embedding" or leaf(key) != "weight" or (not layer and _is_table(key)):
            continue
        if shape[0] == shape[1]:
            squares.append(key)
        else:
            for place in _blocks(key):
                votes[place, layer].add(shape != wanted)
    if not turned:
        return
    verdicts = {
        key: next(
            (votes[block, slots[key].layer] for block in _blocks(key) if (block, slots[key].layer) in votes), set()
        )
        for key in squares
    }
    following = [key for key, verdict in verdicts.items() if verdict == {True}]
    unsure = tuple(key for key, verdict in verdicts.items() if len(verdict) == 2)
    detail = f"Their two axes are swapped, as in {turned[0]}."
    if following:
        detail += (
            f" So are, by their siblings, {counted(len(following), 'square one')}, which would load without error."
        )
    keys = (*turned, *following)
    fix = _fix("Transpose", keys)
    title = f"{counted(len(keys), 'weight')} stored transposed"
    finding = Finding(
        "transposed",
        "error",
        title,
        detail,
        keys,
        stops_checks=True,
        assumes_target=True,
        is_faithful=True,
        moves_tensors=True,
    )
    if not unsure:
        yield replace(finding, fix=fix, symptom=f"size mismatch for {turned[0]}")
        return
    detail += f" The siblings of {short_list(unsure)} disagree, so only you can say which way those squares lie."
    choices = (_fix("Transpose, and leave those squares", keys), _fix("Transpose those squares too", keys + unsure))
    yield replace(finding, detail=detail, choices=choices)


def _fix(title: str, keys: tuple[str, ...]) -> Fix:
    return Fix(title, tuple(map(Transpose, keys)), "review", evidence=tuple(summarise(keys)))


def _is_table(key: str) -> bool:
    return "emb" in leaf(parent(key)) or leaf(parent(key)) in ("wte", "wpe")


def _blocks(key: str) -> Iterator[str]:
    place = parent(key)
    while place:
        place = parent(place)
        yield place
