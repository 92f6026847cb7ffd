"""Finds two parameters that the model ties, and that the file holds with different values."""

from collections.abc import Iterator

from ...base.findings import Finding, Fix
from ...base.lazy_numpy import np
from ...base.progress import allow_cancel
from ...core.tensor import Tensor, can_decode
from ...edits.keys import Tie
from ..check import Check, Stage, has_target
from ..context import CheckContext

CODES = {
    "tied-conflict": "The model has one parameter under two names, and the file two different tensors. The last one "
    "loaded would win without an error. Choose with `--keep-tied NAME`."
}
RUN = 1 << 18


def check(context: CheckContext) -> Iterator[Finding]:
    if not context.target:
        return
    tensors = context.checkpoint.weights.tensors
    for tie in context.target.ties:
        held = [key for key in tie if key in tensors and not tensors[key].is_absent]
        if all(_equal(tensors[held[0]], tensors[key]) for key in held[1:]):
            continue
        choices = {
            kept: Fix(f"Keep {kept}", tuple(Tie(kept, key) for key in held if key != kept), "review", "lossy")
            for kept in held
        }
        yield Finding(
            "tied-conflict",
            "error",
            f"The model ties {' and '.join(held)}, but they differ in the file",
            "A strict load would pass, and keep whichever comes last. If the file was trained untied, untie the model "
            "(tie_word_embeddings=False); else choose the one to keep.",
            tuple(held),
            next((choices[key] for key in context.options.keep_tied if key in choices), None),
            tuple(choices.values()),
            hint="Name it with --keep-tied NAME.",
            is_requested=True,
        )


def _equal(a: Tensor, b: Tensor) -> bool:
    if a.shape != b.shape or not (can_decode(a.dtype) and can_decode(b.dtype)):
        return a.shape == b.shape and a.data == b.data
    if a.data == b.data:
        return True
    for start in range(0, a.count, RUN):
        allow_cancel()
        if not np.array_equal(a.values(start, start + RUN), b.values(start, start + RUN), equal_nan=True):
            return False
    return True


CHECK = Check("tied_weights", check, Stage.REPAIRS, CODES, applies=has_target, after=("transposed",))
