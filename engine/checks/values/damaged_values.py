"""What only the values can show. These checks read the whole file, and so run on request."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ...base.findings import Finding, Severity, Topic
from ...base.progress import cancellable, report
from ...base.wording import counted, figure, short_list
from ...core.checkpoint import Checkpoint
from ...core.checksums import Checksum, checksum_finding
from ...core.names import is_regenerated, leaf
from ...core.tensor import Tensor
from ...stats.listing import Listing, list_weights
from ...stats.outliers import find_largest, outlier_bound
from ...stats.scan import summarise_all
from ...stats.slices import index_of
from ...stats.summary import Summary

CODES = {
    "checksum": "Stored bytes do not match their checksum. Found by `--deep`, and by every export.",
    "non-finite": "Weights hold NaN or infinity. A warning if only optimizer state or other records do.",
    "masks": "Infinities that belong there: attention masks, running extremes, a best loss.",
    "negative-variance": "A running variance is below zero, so the layer's output is NaN.",
    "zeroed-values": "A weight is all zeros, or has a long stretch of zeros that ignores its rows.",
    "outlier": "A few values lie far beyond the rest of their tensor. Found by `--deep`.",
    "float-index": "An index buffer was turned to floats, as by a careless cast or average.",
    "half-overflow": "Values are beyond float16, so `.half()` would turn them into infinity.",
}
LONG_STRETCH = 16 << 10  # bytes
FLOAT16_MAX = 65504
_MASK = re.compile(r"mask|(^|[._])(min|max)_vals?$|attn\.bias$|(^|[._])(low|high)$")
_STARTS_AT_ZERO = re.compile(r"lora|zero|token|pos|mask|bias|gate|adaln|embed|controlnet|queue|grn|cache|state", re.I)
# Masks, running statistics, counts and noise schedules span many orders of magnitude by nature.
_UNEVEN = re.compile(r"mask|running_|moving_|(^|[._])(var|variance|(min|max)_vals?|cluster_size|embed_avg)$|cumprod")
_INDEX = re.compile(r"(_ids|_index|_indices|_idxs?|num_batches_tracked)$")


def broken_checksums(checkpoint: Checkpoint, sound: set[Checksum] | None = None) -> Iterator[Finding]:
    """`sound` remembers, from call to call, those that held."""
    sound = set() if sound is None else sound
    owners: dict[Checksum, list[str]] = {checksum: [] for checksum in checkpoint.checksums}
    for name, tensor in cancellable(checkpoint.tensors.items()):
        for checksum in tensor.checksums:
            owners.setdefault(checksum, []).append(name)
    total = sum(checksum.blob.size for checksum in owners)
    done = 0
    for checksum in owners:
        done += checksum.blob.size
        report("Verifying checksums", done, total)
        if checksum not in sound and checksum.holds():
            sound.add(checksum)
    if failed := [checksum for checksum in cancellable(owners) if checksum not in sound]:
        yield checksum_finding([name for checksum in failed for name in owners[checksum]])


class Judgement(NamedTuple):
    finding: Finding
    names: list[str]  # the full names of its tensors


class Measured(NamedTuple):
    name: str
    key: str  # in its set of weights; for any other tensor, its full name
    tensor: Tensor
    summary: Summary
    is_weight: bool


def scan_values(checkpoint: Checkpoint) -> Iterator[Finding]:
    listing = list_weights(checkpoint)
    return (finding for finding, _ in judge_values(listing, summarise_all(listing.tensors)))


def judge_values(listing: Listing, summaries: Mapping[str, Summary]) -> Iterator[Judgement]:
    measured = []
    weights = []
    for name, tensor in cancellable(listing.tensors.items()):
        if name in summaries:
            one = Measured(name, listing.keys.get(name, name), tensor, summaries[name], name in listing.keys)
            measured.append(one)
            is_piece = name in listing.groups and listing.groups[name].problem
            if one.is_weight and not is_piece:
                weights.append(one)
    yield from _non_finite([one for one in cancellable(measured) if one.summary.nan or one.summary.inf])
    for rule in _RULES:
        if found := [one for one in cancellable(weights) if rule.applies(one)]:
            yield _finding(rule.code, rule.severity, rule.title, found, rule.detail)
    if found := [one for one in cancellable(weights) if _has_outlier(one)]:
        yield _finding("outlier", "warning", "A value far beyond the rest in {}", found, _outlier_detail(found[0]))


def _finding(code: str, severity: Severity, title: str, found: list[Measured], detail: str) -> Judgement:
    keys = tuple(one.key for one in found)
    title = title.format(counted(len(keys), "tensor"))
    finding = Finding(code, severity, title, f"{short_list(keys)}. {detail}", keys, topic=Topic.VALUES)
    return Judgement(finding, [one.name for one in found])


def _non_finite(found: list[Measured]) -> Iterator[Judgement]:
    faulty = [one for one in found if not _is_infinite_by_design(one)]
    if weights := [one for one in faulty if one.is_weight]:
        yield _finding("non-finite", "error", "NaN or infinity in {}", weights, _non_finite_detail(weights[0]))
    if others := [one for one in faulty if not one.is_weight]:
        title = "NaN or infinity in {} beside the weights"
        yield _finding("non-finite", "warning", title, others, _non_finite_detail(others[0]))
    if masks := [one for one in found if _is_infinite_by_design(one)]:
        yield _finding("masks", "info", "Infinity by design in {}", masks, "They look like masks or running extremes.")


def _is_infinite_by_design(one: Measured) -> bool:
    """A record's best loss starts at infinity, and a mask hides positions with it."""
    if not one.summary.nan and _MASK.search(one.key):
        return True
    if one.is_weight:
        return _is_mask(one.summary, one.tensor)
    return one.tensor.count == 1


def _is_mask(summary: Summary, tensor: Tensor) -> bool:
    """Nothing but zeros and infinities, in a square."""
    square = len(tensor.shape) > 1 and tensor.shape[-1] == tensor.shape[-2]
    return square and not summary.nan and summary.zeros > 0 and summary.zeros + summary.inf == tensor.count


def _non_finite_detail(one: Measured) -> str:
    summary = one.summary
    index = list(index_of(summary.first_non_finite or 0, one.tensor.shape))
    return (
        f"The first has {summary.nan:,} NaN and {summary.inf:,} infinite of {one.tensor.count:,} values, from {index}. "
        "Training diverged or a cast overflowed. Nothing can restore them: go back to an earlier checkpoint."
    )


def _has_outlier(one: Measured) -> bool:
    return outlier_bound(one.tensor, one.summary) is not None and not _UNEVEN.search(one.key)


def _outlier_detail(one: Measured) -> str:
    largest = find_largest(one.tensor)
    assert largest
    return (
        f"The first holds {figure(largest.value)} at {list(largest.position)}, while all but a few of its values are "
        f"within ±{figure(one.summary.bulk)}. A flipped bit or a stray write does that. Compare with another copy."
    )


def _has_negative_variance(one: Measured) -> bool:
    return leaf(one.key) in ("running_var", "moving_variance") and (one.summary.min or 0) < 0


def _is_zeroed_matrix(one: Measured) -> bool:
    _, key, tensor, summary, _ = one
    if summary.zeros < tensor.count or tensor.dtype.kind != "float":
        return False
    is_matrix = leaf(key) in ("weight", "kernel") and len(tensor.shape) > 1 and tensor.count > 1
    return is_matrix and not _STARTS_AT_ZERO.search(key)


def _has_hole(one: Measured) -> bool:
    """Padding rows and pruned channels are whole rows; damage starts or ends inside one, in a dense tensor."""
    _, key, tensor, summary, _ = one
    start, stop = summary.zero_run
    length = stop - start
    if tensor.dtype.kind != "float" or length * tensor.dtype.size < LONG_STRETCH:
        return False
    if summary.zeros == tensor.count or is_regenerated(key, tensor.shape):
        return False
    row = tensor.count // tensor.shape[0] if len(tensor.shape) > 1 else tensor.count
    dense = 20 * (summary.zeros - length) < tensor.count - length
    return dense and bool(start % row or stop % row)


def _is_float_index(one: Measured) -> bool:
    return one.tensor.dtype.kind == "float" and bool(_INDEX.search(one.key))


def _overflows_float16(one: Measured) -> bool:
    is_large = (one.summary.largest or 0) > FLOAT16_MAX
    return is_large and one.tensor.dtype.kind == "float" and not _MASK.search(one.key)


class _Rule(NamedTuple):
    applies: Callable[[Measured], bool]
    code: str
    severity: Severity
    title: str
    detail: str


_RULES = (
    _Rule(_has_negative_variance, "negative-variance", "error", "A negative variance in {}", "Its square root is NaN."),
    _Rule(_is_zeroed_matrix, "zeroed-values", "warning", "Only zeros in {}", "They are untrained, or were lost."),
    _Rule(
        _has_hole,
        "zeroed-values",
        "warning",
        "A long stretch of zeros in {}",
        "That is what an interrupted download or a disk fault leaves.",
    ),
    _Rule(
        _is_float_index,
        "float-index",
        "warning",
        "Floats in place of indices in {}",
        "Indices and counters should be integers; a cast or an average may have changed their values.",
    ),
    _Rule(
        _overflows_float16, "half-overflow", "info", "Values beyond float16 in {}", "Use bfloat16 to halve the size."
    ),
)
