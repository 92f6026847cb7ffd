"""Finds an optimizer that was made for other parameters than the model's."""

from collections.abc import Iterator

from ...base.findings import Finding
from ...base.wording import counted
from ...core.checkpoint import Checkpoint
from ...core.optimizers import Optimizer, find_optimizers, model_parameters, parameters_of
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "optimizer-state": "The optimizer's state is for other parameters than the model's, or cannot follow them through "
    "the edits. The weights are not affected; start a new optimizer.",
}


def check(context: CheckContext) -> Iterator[Finding]:
    source = context.checkpoint.original or context.checkpoint
    optimizers = list(find_optimizers(source.tree))
    if len(optimizers) != 1 or not source.weight_sets:  # several share the parameters out
        return
    (optimizer,) = optimizers
    count = len(optimizer.numbers)
    if _has_other_shapes(optimizer, source):
        detail = (
            "Most of its moments have the shape of no weight in this file. A resumed run would fail at its first step."
        )
        yield Finding("optimizer-state", "warning", "The optimizer belongs to other parameters", detail)
    elif context.target and count != len(parameters_of(source.weights)):
        wanted = len(model_parameters(context.target))
        if wanted and wanted != count:
            title = f"The optimizer holds {counted(count, 'parameter')}, and the model has {wanted:,}"
            detail = "That is so if layers were frozen. To resume, give the new optimizer just the same parameters."
            yield Finding("optimizer-state", "info", title, detail)


def _has_other_shapes(optimizer: Optimizer, source: Checkpoint) -> bool:
    """Vectors are passed over: sharded and factored optimizers keep those for weights of any shape."""
    known = {shape for weights in source.weight_sets for shape in weights.shapes.values()}
    moments = [shapes for shapes in map(optimizer.shapes, optimizer.numbers) if len(shapes) == 1]
    matrices = [shape for shapes in moments for shape in shapes if len(shape) > 1]
    return 2 * sum(shape not in known for shape in matrices) > len(matrices)


CHECK = Check("optimizer_state", check, Stage.REPAIRS, CODES, after=("weight_sets",))
