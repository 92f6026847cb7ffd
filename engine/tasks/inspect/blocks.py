"""Sums a comparison up by the blocks of the model, and in one sentence."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ...base.frozen import frozen
from ...base.progress import cancellable
from ...base.wording import counted, in_words
from ...core.names import COUNTER, leaf
from .diff import Comparison, Outcome, TensorPair

MOST_BLOCKS = 130
MOST_NAMED = 4
_SEPARATOR = re.compile(r"[./]")
# A norm layer updates these in every forward pass in training mode, even if its weights are frozen.
_STATISTICS = ("running_mean", "running_var", "moving_mean", "moving_variance", COUNTER)


@frozen(eq=False)
class Block:
    name: str
    pairs: Sequence[TensorPair]

    @cached_property
    def differing(self) -> list[TensorPair]:
        return [pair for pair in self.pairs if pair.outcome is not Outcome.IDENTICAL]

    @cached_property
    def change(self) -> float | None:
        """Returns the norm of the difference of its learned weights, divided by their norm in the first file."""
        learned = [pair.difference for pair in self.pairs if pair.difference and _is_learned(pair)]
        before = sum(difference.before_squares for difference in learned)
        change = math.sqrt(sum(difference.gap_squares for difference in learned) / before) if before else math.nan
        return change if math.isfinite(change) else None

    @cached_property
    def has_learned(self) -> bool:
        """Says whether more differs than the running statistics of its norm layers."""
        return any(leaf(pair.name) not in _STATISTICS for pair in self.differing)

    @cached_property
    def has_non_finite(self) -> bool:
        return any(pair.non_finite for pair in self.differing)

    @cached_property
    def note(self) -> str:
        """Says in a word or two what a figure cannot. It is empty if `change` tells the whole story."""
        outcomes = {pair.outcome for pair in self.differing}
        if not outcomes:
            return "Identical"
        if self.has_non_finite:
            return "NaN or infinity"
        if not self.has_learned:
            return "Statistics only"
        if self.change:
            return ""
        return outcomes.pop().name.capitalize() if len(outcomes) == 1 else "Changed"

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "tensors": len(self.pairs),
            "differing": len(self.differing),
            "relative": self.change,
        }


@frozen(eq=False)
class Synopsis:
    blocks: list[Block]
    headline: str
    detail: str

    def to_json(self) -> dict[str, Any]:
        return {"summary": f"{self.headline}. {self.detail}", "blocks": [block.to_json() for block in self.blocks]}


def sum_up(comparison: Comparison) -> Synopsis:
    weights = [pair for pair in comparison.pairs if pair.is_weight]
    blocks = _blocks(weights)
    return Synopsis(blocks, _headline(comparison, blocks), _detail(comparison, weights))


def _is_learned(pair: TensorPair) -> bool:
    return pair.tensor.dtype.kind != "int" and leaf(pair.name) not in _STATISTICS


def _blocks(pairs: Sequence[TensorPair]) -> list[Block]:
    """Opens each part of the model that holds a large share of the tensors, until only stages or layers remain."""
    blocks = _parts(Block("", pairs))
    while True:
        opened = [part for block in blocks for part in (_parts(block) if _is_container(block, len(pairs)) else [block])]
        if [block.name for block in opened] == [block.name for block in blocks]:
            break
        blocks = opened
    return _in_ranges(_with_short_names(blocks))


def _is_container(block: Block, total: int) -> bool:
    """Says whether to open a block. A numbered stage, such as layer3, stays whole unless it is most of the model."""
    share = len(block.pairs) / total
    return share > (1 / 2 if block.name[-1:].isdigit() else 1 / 4)


def _parts(block: Block) -> list[Block]:
    """Splits a block by the next segment of its names. Its own tensors stay under its own name."""
    start = len(block.name) + 1 if block.name else 0
    parts: dict[str, list[TensorPair]] = {}
    for pair in cancellable(block.pairs):
        separator = _SEPARATOR.search(pair.name, start)
        name = pair.name[: separator.start()] if separator else block.name or pair.name
        parts.setdefault(name, []).append(pair)
    return [Block(name, pairs) for name, pairs in parts.items()]


def _with_short_names(blocks: list[Block]) -> list[Block]:
    """Names model.layers.3 as layers.3, and model.norm as norm, wherever that leaves no doubt."""
    short = []
    for block in blocks:
        segments = _SEPARATOR.split(block.name)
        short.append(".".join(segments[-2:] if segments[-1].isdigit() else segments[-1:]))
    uses = Counter(short)
    return [
        Block(name if uses[name] == 1 else block.name, block.pairs) for name, block in zip(short, blocks, strict=True)
    ]


def _in_ranges(blocks: list[Block]) -> list[Block]:
    """Joins neighbours if there are too many blocks to draw a bar for each."""
    size = math.ceil(len(blocks) / MOST_BLOCKS)
    if size <= 1:
        return blocks
    ranges = (blocks[start : start + size] for start in range(0, len(blocks), size))
    return [
        Block(f"{members[0].name} to {members[-1].name}", [pair for block in members for pair in block.pairs])
        for members in ranges
    ]


def _headline(comparison: Comparison, blocks: Sequence[Block]) -> str:
    if not any(pair.before and pair.after for pair in comparison.pairs):
        return "The files have no tensor in common"
    if broken := sum(pair.non_finite > 0 for pair in comparison.pairs if pair.is_weight):
        return f"NaN or infinity sets the files apart, in {counted(broken, 'tensor')}"
    if not any(pair.difference for pair in comparison.pairs):
        return "No tensor has values that can be compared"
    if not any(block.differing for block in blocks):
        are_all_identical = all(pair.outcome is Outcome.IDENTICAL for pair in comparison.pairs)
        return (
            "All tensors are identical" if are_all_identical else "The weights are identical, but other tensors differ"
        )
    changed = [block for block in blocks if block.has_learned]
    kept = [block.name for block in blocks if not block.has_learned]
    if not changed:
        return "Only the running statistics of the norm layers changed"
    learned = "" if all(block.has_learned for block in blocks if block.differing) else "the weights of "
    if kept and len(changed) <= MOST_NAMED:
        return f"Only {learned}{in_words([block.name for block in changed])} changed"
    if 0 < len(kept) <= MOST_NAMED:
        return f"Everything but {learned}{in_words(kept)} changed"
    most = max(changed, key=lambda block: block.change or 0)
    count = f"{len(changed)} of {len(blocks)} blocks" if kept else "Every block"
    return f"{count} changed, and {most.name} changed most" if most.change and len(changed) > 1 else f"{count} changed"


def _detail(comparison: Comparison, weights: Sequence[TensorPair]) -> str:
    counts = Counter(pair.outcome for pair in weights)
    clauses = [f"{counts[Outcome.CHANGED]:,} of {counted(len(weights), 'tensor')} changed"]
    others = {
        Outcome.RESHAPED: "{} changed shape",
        Outcome.UNREADABLE: "{} could not be read",
        Outcome.ADDED: "only the second file has {}",
        Outcome.REMOVED: "only the first file has {}",
    }
    clauses += [clause.format(f"{counts[outcome]:,}") for outcome, clause in others.items() if counts[outcome]]
    detail = f"{in_words(clauses)}."
    if retyped := len(comparison.retyped):
        detail += f" The dtype differs in {retyped:,}."
    if beside := [pair for pair in comparison.pairs if not pair.is_weight]:
        differing = sum(pair.outcome is not Outcome.IDENTICAL for pair in beside)
        total = counted(len(beside), "tensor")
        share = total if differing == len(beside) else f"{differing or 'none'} of {total}"
        detail += f" Beside the weights, the files differ in {share}."
    return detail
