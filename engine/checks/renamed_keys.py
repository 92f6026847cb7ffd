"""The file has the model's layers under other names."""

from collections import Counter
from collections.abc import Iterator

from ..base.findings import Finding, Fix, Topic
from ..base.wording import counted
from ..core.names import pattern
from ..edits.layout import Transpose
from ..matching.plan import has_real_order, match
from .context import CheckContext

CODES = {
    "renamed-keys": "Layers have other names, are fused or split, or follow the other framework's conventions. The fix "
    "shows each pair with its evidence; what the evidence does not decide stays unmatched."
}
# Flax and Keras keep a kernel's output axis last.
_KERNEL_AXES = {2: (1, 0), 3: (2, 1, 0), 4: (3, 2, 0, 1), 5: (4, 3, 0, 1, 2)}


def check(context: CheckContext) -> Iterator[Finding]:
    if not context.target or not (context.fit.mismatched or (context.fit.missing and context.fit.unexpected)):
        return
    weights = context.checkpoint.weights
    shapes, turned = dict(weights.shapes), {}
    if context.checkpoint.framework.kernels_out_last:
        for key, shape in weights.shapes.items():
            axes = _KERNEL_AXES.get(len(shape or ()))
            if shape and axes and key.endswith(("/kernel", "/kernel:0")):
                shapes[key] = tuple(shape[axis] for axis in axes)
                turned[key] = Transpose(key, axes)
    dtypes = {key: tensor.dtype.name for key, tensor in weights.tensors.items()}
    plan = match(shapes, context.target, context.checkpoint.ordered and has_real_order(shapes, dtypes))
    if not plan.reasons:
        return
    lines = Counter(f"{pattern(old)} → {pattern(new)}  ({why})" for old, (new, why) in plan.reasons.items())
    evidence = tuple(f"{line} ×{count}" if count > 1 else line for line, count in lines.items())
    old, (new, _) = next(iter(plan.reasons.items()))
    edits = (*(edit for key, edit in turned.items() if key in plan.reasons), *plan.edits)
    yield Finding(
        "renamed-keys",
        "error",
        f"{counted(len(plan.reasons), 'key')} of the file fit the model under another name or layout",
        f"For example, {old} → {new}. Names and shapes cannot show that two models compute the same thing, so look "
        "over the pairs and evaluate the result.",
        tuple(plan.reasons),
        Fix("Rename", edits, "review", evidence=evidence),
        symptom=f'Missing key(s) in state_dict: "{new}", …',
        topic=Topic.KEYS,
        is_faithful=True,
        moves_tensors=True,
        assumes_target=True,
    )
