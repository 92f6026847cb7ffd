"""What only the values can show. These checks read the whole file, and so run on request."""

import re
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..base.findings import Finding, Severity, Topic
from ..base.progress import cancellable, report
from ..base.wording import counted, short_list
from ..core.checkpoint import Checkpoint
from ..core.checksums import Checksum, checksum_finding
from ..core.names import is_regenerated, leaf
from ..core.tensor import Tensor
from ..core.tree import route_name
from ..stats.summary import Summary

CODES = {
    "checksum": "Stored bytes do not match their checksum. Found by `--deep`, and by every export.",
    "non-finite": "Weights hold NaN or infinity. A warning if only optimizer state or other records do.",
    "masks": "Infinities that belong there: attention masks, running extremes, a best loss.",
    "negative-variance": "A running variance is below zero, so the layer's output is NaN.",
    "zeroed-values": "A weight is all zeros, or has a long stretch of zeros that ignores its rows.",
    "float-index": "An index buffer was turned to floats, as by a careless cast or average.",
    "half-overflow": "Values are beyond float16, so `.half()` would turn them into infinity.",
}
LONG_STRETCH = 16 << 10  # bytes
FLOAT16_MAX = 65504
_MASK = re.compile(r"mask|(^|[._])(min|max)_vals?$|attn\.bias$|(^|[._])(low|high)$")
_STARTS_AT_ZERO = re.compile(r"lora|zero|token|pos|mask|bias|gate|adaln|embed|controlnet|queue|grn|cache|state", re.I)
_INDEX = re.compile(r"(_ids|_index|_indices|_idxs?|num_batches_tracked)$")


def broken_checksums(checkpoint: Checkpoint, sound: set[Checksum] | None = None) -> Iterator[Finding]:
    """`sound` remembers, from call to call, those that held."""
    sound = set() if sound is None else sound
    owners: dict[Checksum, list[str]] = {checksum: [] for checksum in checkpoint.checksums}
    for name, tensor in cancellable(checkpoint.tensors.items()):
        for checksum in tensor.checksums:
            owners.setdefault(checksum, []).append(name)
    total, done = sum(checksum.blob.size for checksum in owners), 0
    for checksum in owners:
        report("Verifying checksums", done := done + checksum.blob.size, total)
        if checksum not in sound and checksum.holds():
            sound.add(checksum)
    if failed := [checksum for checksum in cancellable(owners) if checksum not in sound]:
        yield checksum_finding([name for checksum in failed for name in owners[checksum]])


def check_values(checkpoint: Checkpoint, summaries: Mapping[str, Summary]) -> Iterator[Finding]:
    keys = {route_name((*s.route, key)): key for s in checkpoint.weight_sets for key in cancellable(s.tensors)}
    tensors = {name: tensor for name, tensor in cancellable(checkpoint.tensors.items()) if name in summaries}

    def finding(code: str, severity: Severity, title: str, names: list[str], detail: str) -> Iterator[Finding]:
        if names:
            listed = tuple(keys.get(name, name) for name in names)
            yield Finding(
                code,
                severity,
                title.format(counted(len(names), "tensor")),
                f"{short_list(listed)}. {detail}",
                listed,
                topic=Topic.VALUES,
            )

    def weights_where(holds: Callable[[str, Tensor, Summary], object]) -> list[str]:
        return [name for name in cancellable(tensors) if name in keys and holds(name, tensors[name], summaries[name])]

    odd = [name for name in cancellable(tensors) if summaries[name].nan or summaries[name].inf]
    # A record's best loss starts at infinity, and a mask hides positions with it.
    meant = {n for n in odd if (not summaries[n].nan and _MASK.search(n)) or (n not in keys and tensors[n].count == 1)}
    meant |= {name for name in odd if name in keys and _is_mask(summaries[name], tensors[name])}
    for inside in (True, False):
        if names := [name for name in odd if (name in keys) == inside and name not in meant]:
            title = "NaN or infinity in {}" + " beside the weights" * (not inside)
            where = _where(tensors[names[0]], summaries[names[0]])
            yield from finding("non-finite", "error" if inside else "warning", title, names, where)
    masks = [name for name in odd if name in meant]
    yield from finding("masks", "info", "Infinity by design in {}", masks, "They look like masks or running extremes.")
    negative = weights_where(lambda n, _, s: leaf(n) in ("running_var", "moving_variance") and (s.min or 0) < 0)
    yield from finding("negative-variance", "error", "A negative variance in {}", negative, "Its square root is NaN.")
    empty = weights_where(lambda n, t, s: s.zeros == t.count and _is_matrix(keys[n], t))
    yield from finding("zeroed-values", "warning", "Only zeros in {}", empty, "They are untrained, or were lost.")
    holed = weights_where(lambda n, t, s: _has_hole(t, s) and not is_regenerated(keys[n], t.shape))
    lost = "That is what an interrupted download or a disk fault leaves."
    yield from finding("zeroed-values", "warning", "A long stretch of zeros in {}", holed, lost)
    floats = weights_where(lambda n, t, _: _INDEX.search(n) and t.dtype.kind == "float")
    rounded = "Indices and counters should be integers; a cast or an average may have changed their values."
    yield from finding("float-index", "warning", "Floats in place of indices in {}", floats, rounded)
    large = weights_where(
        lambda n, t, s: t.dtype.kind == "float" and max(-(s.min or 0), s.max or 0) > FLOAT16_MAX and not _MASK.search(n)
    )
    yield from finding("half-overflow", "info", "Values beyond float16 in {}", large, "Use bfloat16 to halve the size.")


def _is_mask(summary: Summary, tensor: Tensor) -> bool:
    """Nothing but zeros and infinities, in a square."""
    square = len(tensor.shape) > 1 and tensor.shape[-1] == tensor.shape[-2]
    return square and not summary.nan and summary.zeros > 0 and summary.zeros + summary.inf == tensor.count


def _where(tensor: Tensor, summary: Summary) -> str:
    index = [int(i) for i in np.unravel_index(summary.first_odd or 0, tensor.shape)]
    return (
        f"The first has {summary.nan:,} NaN and {summary.inf:,} infinite of {tensor.count:,} values, from {index}. "
        "Training diverged or a cast overflowed. Nothing can restore them: go back to an earlier checkpoint."
    )


def _is_matrix(key: str, tensor: Tensor) -> bool:
    is_weight = leaf(key) in ("weight", "kernel") and len(tensor.shape) > 1 and tensor.count > 1
    return is_weight and tensor.dtype.kind == "float" and not _STARTS_AT_ZERO.search(key)


def _has_hole(tensor: Tensor, summary: Summary) -> bool:
    """Padding rows and pruned channels are whole rows; damage starts or ends inside one, in a dense tensor."""
    start, stop = summary.zero_run
    if (
        tensor.dtype.kind != "float"
        or (stop - start) * tensor.dtype.size < LONG_STRETCH
        or summary.zeros == tensor.count
    ):
        return False
    row = tensor.count // tensor.shape[0] if len(tensor.shape) > 1 else tensor.count
    dense = 20 * (summary.zeros - (stop - start)) < tensor.count - (stop - start)
    return dense and bool(start % row or stop % row)
