"""Judges the statistics of a checkpoint's tensors, and tells damage from the masks and zeros that belong there."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ..base.findings import Finding, Severity, Topic
from ..base.progress import cancellable
from ..base.wording import counted, figure, short_list
from ..core.names import is_regenerated, leaf
from ..core.tensor import Tensor
from ..core.zeros import is_unexplained_zero_matrix, starts_inside_a_row, stops_inside_a_row
from .listing import Listing
from .outliers import find_largest, outlier_bound
from .screening import is_variance
from .slices import index_of
from .summary import Summary

LONG_STRETCH = 16 << 10  # This many bytes of zeros do not occur by chance.
FLOAT16_MAX = 65504
# Masks, bounds and the records of a metric hold infinity on purpose. Only the last part of a key counts, since the
# weights of a "mask_decoder" are ordinary weights.
_UNBOUNDED = re.compile(r"mask(?!_(token|emb))[^.]*$|(^|[._])((min|max)(_val(ue)?s?)?|low|high)$|attn\.bias$")
_RECORD = re.compile(r"best|loss|metric|score|thresh|clip|clamp|bound|limit", re.I)
# These tables hold logarithms of probabilities, so minus infinity forbids a choice.
_LOG_PROBABILITIES = re.compile(r"(transition|logit|prior|log_prob|alibi)[^.]*$", re.I)
# Masks, running statistics, counts and noise schedules span many orders of magnitude by nature.
_UNEVEN = re.compile(r"mask|running_|moving_|(^|[._])(var|variance|(min|max)_vals?|cluster_size|embed_avg)$|cumprod")
_INDEX = re.compile(r"(_ids|_index|_indices|_idxs?|num_batches_tracked)$")


class Judgement(NamedTuple):
    finding: Finding
    names: list[str]  # These are the full names of the finding's tensors.
    is_damage: bool  # Damage is always reported. The other findings are hints, which only a deep scan gives.


class Measured(NamedTuple):
    name: str
    key: str  # A weight goes by its key in its state dict, and any other tensor by its full name.
    tensor: Tensor
    summary: Summary
    is_weight: bool


def judge_values(listing: Listing, summaries: Mapping[str, Summary]) -> Iterator[Judgement]:
    """Gives the findings about those tensors of the listing that have a summary."""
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


def _finding(
    code: str, severity: Severity, title: str, found: list[Measured], detail: str, *, is_damage: bool = False
) -> Judgement:
    keys = tuple(one.key for one in found)
    title = title.format(counted(len(keys), "tensor"))
    finding = Finding(code, severity, title, f"This concerns {short_list(keys)}. {detail}", keys, topic=Topic.VALUES)
    return Judgement(finding, [one.name for one in found], is_damage or severity == "error")


def _non_finite(found: list[Measured]) -> Iterator[Judgement]:
    faulty = [one for one in found if not _is_infinite_by_design(one)]
    if weights := [one for one in faulty if one.is_weight]:
        yield _finding("non-finite", "error", "NaN or infinity in {}", weights, _non_finite_detail(weights[0]))
    if others := [one for one in faulty if not one.is_weight]:
        title = "NaN or infinity in {} beside the weights"
        yield _finding("non-finite", "warning", title, others, _non_finite_detail(others[0]), is_damage=True)
    if masks := [one for one in found if _is_infinite_by_design(one)]:
        yield _finding("masks", "info", "Infinity by design in {}", masks, "They look like masks or running extremes.")


def _is_infinite_by_design(one: Measured) -> bool:
    """Returns whether the infinity belongs there, as in a mask or in a record's best loss."""
    if not one.is_weight and one.tensor.count == 1:
        return True
    if one.summary.nan:
        return False
    if _UNBOUNDED.search(one.key) or _LOG_PROBABILITIES.search(one.key):
        return True
    if one.tensor.count == 1:
        return bool(_RECORD.search(leaf(one.key)))
    return one.is_weight and _is_mask(one.summary, one.tensor)


def _is_mask(summary: Summary, tensor: Tensor) -> bool:
    """Returns whether the tensor is a square that holds nothing but zeros and infinities."""
    square = len(tensor.shape) > 1 and tensor.shape[-1] == tensor.shape[-2]
    return square and not summary.nan and summary.zeros > 0 and summary.zeros + summary.inf == tensor.count


def _non_finite_detail(one: Measured) -> str:
    summary = one.summary
    index = list(index_of(summary.first_non_finite or 0, one.tensor.shape))
    return (
        f"{one.key} has {summary.nan:,} NaN and {summary.inf:,} infinite among {counted(one.tensor.count, 'value')}, "
        f"the first at {index}. Training diverged or a cast overflowed. Nothing can restore the values, so go back to "
        "an earlier checkpoint."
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
    return is_variance(one.key) and (one.summary.min or 0) < 0


def _is_zeroed_matrix(one: Measured) -> bool:
    return one.summary.zeros == one.tensor.count and is_unexplained_zero_matrix(one.key, one.tensor)


def _has_long_zeros(one: Measured) -> bool:
    """Returns whether a tensor that is otherwise dense has one long stretch of zeros."""
    _, key, tensor, summary, _ = one
    start, stop = summary.zero_run
    length = stop - start
    if tensor.dtype.kind != "float" or length * tensor.dtype.size < LONG_STRETCH:
        return False
    if summary.zeros == tensor.count or is_regenerated(key, tensor.shape):
        return False
    return 20 * (summary.zeros - length) < tensor.count - length


def _has_hole(one: Measured) -> bool:
    """Returns whether long zeros start or end inside a row. Padding and pruned channels are whole rows."""
    start, stop = one.summary.zero_run
    return _has_long_zeros(one) and (starts_inside_a_row(one.tensor, start) or stops_inside_a_row(one.tensor, stop))


def _has_gap_in_a_vector(one: Measured) -> bool:
    """Returns whether a vector has long zeros.

    It has no rows to go by, so they may be a part that was never trained.
    """
    return len(one.tensor.shape) == 1 and _has_long_zeros(one)


def _is_float_index(one: Measured) -> bool:
    return one.tensor.dtype.kind == "float" and bool(_INDEX.search(one.key))


def _overflows_float16(one: Measured) -> bool:
    is_large = (one.summary.largest or 0) > FLOAT16_MAX
    return is_large and one.tensor.dtype.kind == "float" and not _UNBOUNDED.search(one.key)


class _Rule(NamedTuple):
    applies: Callable[[Measured], bool]
    code: str
    severity: Severity
    title: str
    detail: str


_RULES = (
    _Rule(
        _has_negative_variance,
        "negative-variance",
        "error",
        "A negative variance in {}",
        "The layer takes its square root, which is NaN. Go back to an earlier checkpoint.",
    ),
    _Rule(
        _has_hole,
        "zeroed-values",
        "error",
        "A long stretch of zeros in {}",
        "The zeros start or end in the middle of a row, as an unfinished download or a disk fault leaves them. "
        "Fetch or save the file again.",
    ),
    _Rule(
        _has_gap_in_a_vector,
        "zeroed-values",
        "warning",
        "A long stretch of zeros in {}",
        "That part was never trained, or an unfinished download left it empty.",
    ),
    _Rule(_is_zeroed_matrix, "zeroed-values", "warning", "Only zeros in {}", "They are untrained, or were lost."),
    _Rule(
        _is_float_index,
        "float-index",
        "warning",
        "Floats in place of indices in {}",
        "Indices and counters should be integers; a cast or an average may have changed their values.",
    ),
    _Rule(
        _overflows_float16,
        "half-overflow",
        "info",
        "Values beyond float16 in {}",
        "A cast to float16 would make them infinite. To halve the size, use bfloat16.",
    ),
)
