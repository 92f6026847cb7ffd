"""Restores the names that an ONNX export has dropped from the convolutions into which it folded a BatchNorm."""

from collections.abc import Iterator

from ...base.findings import Finding, Fix, Topic
from ...base.pair import Pair
from ...base.wording import counted
from ...core.names import summarise
from ...matching.pair_edits import edits_for
from ...matching.readings import readings_of
from ..check import Check, Stage, has_target
from ..context import CheckContext

CODES: dict[str, str] = {}  # Its findings have the code renamed-keys.


def check(context: CheckContext) -> Iterator[Finding]:
    """Runs before the check of folded norms, which goes by these names."""
    operands = {key: operand for key, operand in context.checkpoint.operands.items() if operand.operator == "Conv"}
    if not context.target or not operands:
        return
    shapes = context.checkpoint.weights.shapes
    wanted = {key: slot.shape for key, slot in context.target.slots.items()}
    readings = readings_of({key: shapes[key] for key in shapes if key in operands}, wanted, operands)
    pairs = [Pair((key,), tuple(reading.pieces), "the graph") for key, reading in readings.items()]
    pairs = [pair for pair in pairs if pair.new[0] not in shapes]
    if not pairs:
        return
    evidence = tuple(summarise(pair.new[0] for pair in pairs))
    yield Finding(
        "renamed-keys",
        "error",
        f"The ONNX export dropped the names of {counted(len(pairs), 'tensor')}",
        f"The graph tells which layer each belongs to, as in {pairs[0].old[0]} → {pairs[0].new[0]}.",
        tuple(pair.old[0] for pair in pairs),
        Fix("Rename", edits_for(pairs, shapes), "review", evidence=evidence, pairs=tuple(pairs)),
        topic=Topic.KEYS,
        is_faithful=True,
        moves_tensors=True,
        assumes_target=True,
    )


CHECK = Check("onnx_names", check, Stage.REPAIRS, CODES, applies=has_target, after=("wrapper_prefix",))
