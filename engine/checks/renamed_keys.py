"""The file has the model's layers under other names."""

from collections import Counter
from collections.abc import Iterator

from ..edits.layout import Transpose
from ..findings import Finding, Fix
from ..matching.plan import has_real_order, match
from ..names import pattern
from ..wording import counted
from .case import Case

CODES = {
    "renamed-keys": "Layers have other names, are fused or split, or follow the other framework's conventions. The fix "
    "shows each pair with its evidence; what the evidence does not decide stays unmatched."
}
# Flax and Keras keep a kernel's output axis last.
_KERNEL_AXES = {2: (1, 0), 3: (2, 1, 0), 4: (3, 2, 0, 1), 5: (4, 3, 0, 1, 2)}


def check(case: Case) -> Iterator[Finding]:
    if not case.target or not (case.fit.mismatched or (case.fit.missing and case.fit.unexpected)):
        return
    weights = case.checkpoint.weights
    shapes, turned = dict(weights.shapes), {}
    for key, shape in weights.shapes.items() if case.checkpoint.framework in ("flax", "keras") else ():
        if key.endswith(("/kernel", "/kernel:0")) and shape and (axes := _KERNEL_AXES.get(len(shape))):
            shapes[key], turned[key] = tuple(shape[axis] for axis in axes), Transpose(key, axes)
    dtypes = {key: tensor.dtype.name for key, tensor in weights.tensors.items()}
    plan = match(shapes, case.target, case.checkpoint.ordered and has_real_order(shapes, dtypes))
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
    )
