"""Says whether two runs gave the same results. Only final outputs count, or what a new head is fed."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any, Iterable, Iterator, NamedTuple

import numpy as np

from .tracing import INPUT, Activation, Trace, union_of

TOLERANCE = 1e-3  # of the largest output; a right conversion mostly stays below 1e-5
HEAD_LAYERS = 4
WORST = 1e3  # stands for a NaN


class Result(NamedTuple):
    """One of the target's results, beside the source's that is closest to it."""

    ours: Activation
    theirs: Activation
    error: float


@dataclass
class Judgement:
    agreeing: list[Result] = field(default_factory=list)
    differing: list[Result] = field(default_factory=list)
    up_to_head: bool = False
    used: int = 0  # the layers that a final output or a head's input vouches for, and not just their own output

    @property
    def error(self) -> float | None:
        return max((result.error for result in (*self.agreeing, *self.differing)), default=None)

    @property
    def covered(self) -> int:
        return union_of(result.ours.upstream for result in self.agreeing)


def judge(source: Trace, target: Trace) -> Judgement:
    """Compares the results of two runs.

    Two libraries return different collections, so each result looks for its counterpart by shape and value.
    """
    finals = _trusted(source, source.outputs)
    inner = _trusted(source, source.fed.values())
    head_inputs = _trusted(source, list(source.fed.values())[-HEAD_LAYERS:])
    judgement = Judgement()
    unmatched = []
    for output in target.outputs:
        if _add_if_agreeing(judgement, output, finals):
            continue
        if _add_if_agreeing(judgement, output, head_inputs):
            continue
        if not output.upstream & target.made_up and not _agrees(_closest(output, inner)):
            unmatched.append(output)
    taken = [result.theirs for result in judgement.agreeing]
    judgement.up_to_head = bool(taken) and not any(final in taken for final in finals)
    for output in unmatched:
        _add_if_comparable(judgement, output, [final for final in finals if final not in taken])
    judgement.used = judgement.covered
    if not (judgement.agreeing or judgement.differing or target.made_up or source.made_up):
        for output in unmatched:  # the target may be the source without its head
            _add_if_comparable(judgement, output, head_inputs[-1:])
    if any(output.upstream & target.made_up & ~judgement.covered for output in target.outputs):
        _judge_features(judgement, source, target, [*finals, *inner], [*finals, *head_inputs])
    return judgement


def _judge_features(judgement: Judgement, source: Trace, target: Trace, anywhere: Any, late: Any) -> None:
    """Compares what the file's layers hand to a new head, in place of the output."""
    new = target.layers_in(target.made_up)
    is_head = not any(fed.upstream & target.made_up for layer, fed in target.fed.items() if layer not in new)
    for features in _trusted(target, (target.fed[layer] for layer in new)):
        layers = target.layers_in(features.upstream)
        if not layers:
            continue
        judgement.up_to_head = True
        if _add_if_agreeing(judgement, features, anywhere):
            judgement.used |= features.upstream
            continue
        # The heads may pool in different ways, after the last layer that they share.
        last = target.recent.get(layers[-1])
        if last and _add_if_agreeing(judgement, last, [*anywhere, *source.recent.values()]):
            continue
        if is_head and not source.made_up:
            _add_if_comparable(judgement, features, late)


def _trusted(run: Trace, activations: Iterable[Activation]) -> list[Activation]:
    kept = [one for one in activations if one.values is not None and not one.upstream & run.made_up]
    return [one for one in kept if not np.isnan(one.values).any()]


def _agrees(result: Result | None) -> bool:
    return result is not None and result.error <= TOLERANCE


def _add_if_agreeing(judgement: Judgement, ours: Activation, others: list[Activation]) -> bool:
    result = _closest(ours, others)
    if not _agrees(result):
        result = _closest(ours, others, or_part=True)
    if result and _agrees(result):
        judgement.agreeing.append(result)
    return _agrees(result)


def _add_if_comparable(judgement: Judgement, ours: Activation, others: list[Activation]) -> None:
    result = _closest(ours, others)
    if result:
        judgement.differing.append(result)


def _closest(ours: Activation, others: list[Activation], or_part: bool = False) -> Result | None:
    results = []
    for theirs in others:
        for a, b in (_parts if or_part else _alignments)(ours.values, theirs.values):
            results.append(Result(ours, theirs, relative_error(a, b)))
    return min(results, key=lambda result: result.error, default=None)


def _alignments(ours: Any, theirs: Any) -> Iterator[tuple[Any, Any]]:
    """Channels may come last, or the batch second."""
    ours = ours.squeeze()
    theirs = theirs.squeeze()
    if sorted(ours.shape) == sorted(theirs.shape):
        for axes in itertools.permutations(range(ours.ndim)) if ours.ndim <= 5 else [range(ours.ndim)]:
            if tuple(ours.shape[axis] for axis in axes) == theirs.shape:
                yield ours.transpose(*axes) if ours.ndim else ours, theirs


def _parts(ours: Any, theirs: Any) -> Iterator[tuple[Any, Any]]:
    """Yields the parts to compare where one model gives only the first or last token, or has a larger vocabulary."""
    for whole, part in ((ours, theirs), (theirs, ours)):
        if whole.ndim == 3 and part.shape in (whole.shape[::2], (whole.shape[0], 1, whole.shape[2])):
            yield from ((whole[:, token], part.reshape(whole.shape[::2])) for token in (0, -1))
        elif whole.ndim == part.ndim == 3 and whole.shape[:2] == part.shape[:2] and whole.shape[2] > part.shape[2]:
            yield whole[..., : part.shape[2]], part


def relative_error(ours: Any, theirs: Any) -> float:
    with np.errstate(all="ignore"):
        difference = np.where(ours == theirs, 0, np.abs(ours - theirs)).max()
        # Logits that a model rules out are minus infinity, or near it.
        scale = np.where(np.abs(theirs) < 1e30, np.abs(theirs), 0).max()
        error = float(difference / scale) if difference else 0.0
    return error if error < WORST else WORST


def is_telling(result: Result, batch: int) -> bool:
    """Says whether a result depends on the input. One that hardly does would agree with the wrong weights too."""
    values = result.theirs.values
    if not result.ours.upstream & INPUT or not values.any():
        return False
    if batch < 2 or values.shape[:1] != (batch,):
        return True
    return relative_error(values[0], values[1]) > max(20 * result.error, 1e-5)
