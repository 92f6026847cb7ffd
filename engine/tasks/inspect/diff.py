"""Compares every tensor of two checkpoints."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from ...base.findings import Finding, Refusal
from ...base.frozen import frozen
from ...base.progress import cancellable
from ...checks.context import Options
from ...checks.diagnosis import diagnose, edits_of
from ...checks.values.damaged_values import broken_checksums
from ...core.checkpoint import Checkpoint
from ...core.names import in_natural_order, is_regenerated
from ...core.tensor import Tensor
from ...core.tree import route_name, walk
from ...core.weights import WeightSet
from ...edits.base import apply_edits
from ...edits.keys import Drop
from ...edits.whole import Resolve
from ...groups.discovery import groups_of, with_weights
from ...stats.difference import Difference, measure_differences
from ...stats.scan import is_measurable
from ...targets.resolving import from_checkpoint
from ..checkpoint_paths import distinct_names
from ..fixing.bare_weights import prefix_errors_with
from ..meanings import disagreements, meanings_of
from ..revision import Revision

CODES = {
    "nothing-in-common": "The two files of a diff share no tensor name, so no value was compared.",
    "prefix-ignored": "One file of a diff holds the other's model under a prefix, which was left off its names.",
}


class Outcome(Enum):
    IDENTICAL = auto()
    CHANGED = auto()
    ADDED = auto()
    REMOVED = auto()
    RESHAPED = auto()
    UNREADABLE = auto()


@frozen(eq=False, slots=True)
class TensorPair:
    """One name, with the tensor that each file has under it."""

    name: str
    outcome: Outcome
    before: Tensor | None
    after: Tensor | None
    is_weight: bool  # Otherwise it lies beside the weights, as the optimizer's state does.
    difference: Difference | None = None

    @property
    def tensor(self) -> Tensor:
        tensor = self.after or self.before
        assert tensor
        return tensor

    @property
    def largest(self) -> float | None:
        return _finite(self.difference.largest) if self.difference else None

    @property
    def relative(self) -> float | None:
        """Returns the norm of the difference, divided by the norm of the first tensor."""
        if not self.difference or not self.difference.before_squares:
            return None
        return _finite(math.sqrt(self.difference.gap_squares / self.difference.before_squares))

    @property
    def cosine(self) -> float | None:
        if not self.difference:
            return None
        norms = math.sqrt(self.difference.before_squares) * math.sqrt(self.difference.after_squares)
        cosine = _finite(self.difference.products / norms) if norms else None
        return None if cosine is None else max(-1.0, min(cosine, 1.0))

    @property
    def non_finite(self) -> int:
        return self.difference.non_finite if self.difference else 0


@frozen(eq=False)
class Comparison:
    pairs: list[TensorPair]
    findings: list[Finding] = field(default_factory=list)  # These say why the figures may not mean what they seem to.

    def having(self, outcome: Outcome) -> list[TensorPair]:
        return [pair for pair in self.pairs if pair.outcome is outcome]

    @property
    def retyped(self) -> list[dict[str, Any]]:
        return [
            {"name": pair.name, "from": pair.before.dtype.name, "to": pair.after.dtype.name}
            for pair in self.pairs
            if pair.before and pair.after and pair.before.dtype != pair.after.dtype
        ]

    @property
    def reshaped(self) -> list[dict[str, Any]]:
        return [
            {"name": pair.name, "from": pair.before.shape, "to": pair.after.shape}
            for pair in self.having(Outcome.RESHAPED)
            if pair.before and pair.after
        ]

    def to_json(self) -> dict[str, Any]:
        changed = [
            {
                "name": pair.name,
                "max_abs": pair.largest,
                "relative": pair.relative,
                "cosine": pair.cosine,
                "non_finite": pair.non_finite,
            }
            for pair in self.having(Outcome.CHANGED)
        ]
        return {
            "added": [pair.name for pair in self.having(Outcome.ADDED)],
            "removed": [pair.name for pair in self.having(Outcome.REMOVED)],
            "reshaped": self.reshaped,
            "retyped": self.retyped,
            "changed": changed,
            "unchanged": len(self.having(Outcome.IDENTICAL)),
            "unreadable": [pair.name for pair in self.having(Outcome.UNREADABLE)],
            "findings": [finding.to_json() for finding in self.findings],
        }


def compare(before: Revision, after: Revision, *, match_names: bool = False) -> Comparison:
    """Compares two files. With `match_names`, renamed layers are paired under the first file's names."""
    first, second = before.replay(), after.replay()
    for checkpoint in (first, second):
        if not checkpoint.is_readable:
            with prefix_errors_with(str(checkpoint.path)):
                raise Refusal(checkpoint.findings)
    sources = first, second
    findings = []
    first, second = _without_wrappers(first), _without_wrappers(second)
    if match_names and first.weight_sets:
        steps = diagnose(second, from_checkpoint(first), Options(quick=True)).steps
        second = apply_edits(second, edits_of(step for step in steps if step.moves_tensors))
    sides = _sides(first, second)
    for side, other, checkpoint in ((sides[0], sides[1], first), (sides[1], sides[0], second)):
        if prefix := side.drop_prefix_unknown_to(other):
            title = f"The prefix {prefix} was left off the names of {checkpoint.path.name}"
            findings.append(Finding("prefix-ignored", "info", title, "The other file has those layers without it."))
    pairs = _pairs(*sides, is_ordered=first.ordered)
    if pairs and not any(pair.before and pair.after for pair in pairs):
        detail = "No value was compared. They may be different models, or one model whose layers were renamed."
        hint = "" if match_names else "To pair renamed layers, pass --accept renamed-keys."
        findings.append(Finding("nothing-in-common", "warning", "The files share no tensor name", detail, hint=hint))
    # The checksums come last, since the comparison has then summed most of the bytes.
    return Comparison(pairs, [*_doubts(*sources), *findings])


def _doubts(first: Checkpoint, second: Checkpoint) -> Iterator[Finding]:
    names = distinct_names([first.path, second.path])
    for checkpoint in (first, second):
        losses = [finding for finding in checkpoint.findings if finding.loses_tensors]
        for finding in (*losses, *broken_checksums(checkpoint)):
            yield replace(finding, part=names[checkpoint.path], fix=None)
    try:
        yield from disagreements(meanings_of(first), meanings_of(second), names[first.path], names[second.path])
    except Refusal as refusal:  # The tensors can be compared even if a tokenizer cannot be read.
        yield from (replace(finding, severity="warning") for finding in refusal.findings)


def _without_wrappers(checkpoint: Checkpoint) -> Checkpoint:
    """Applies the safe fixes, except those that drop a tensor, which would then go uncompared."""
    diagnosis = diagnose(checkpoint, None, Options(quick=True))
    edits = [edit for edit in edits_of(diagnosis.safe) if not isinstance(edit, Drop | Resolve)]
    is_applied_already = len(edits) == len(edits_of(diagnosis.steps))
    return diagnosis.fixed if is_applied_already else apply_edits(checkpoint, edits)


@dataclass
class _Side:
    """One file's tensors, under the names by which they are compared."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    weights: set[str] = field(default_factory=set)

    def add(self, name: str, tensor: Tensor, *, is_weight: bool) -> None:
        if name in self.tensors:
            name = f"{name} ({len(self.tensors)})"
        self.tensors[name] = tensor
        if is_weight:
            self.weights.add(name)

    def drop_prefix_unknown_to(self, other: "_Side") -> str:
        """Removes and returns the name under which a model with a head holds the other file's model, as in bert."""
        prefixes = Counter(
            prefix + dot
            for prefix, dot, rest in (name.partition(".") for name in cancellable(self.weights - other.weights))
            if rest in other.weights and rest not in self.tensors
        )
        if not prefixes or max(prefixes.values()) <= max(len(self.weights & other.weights), len(other.weights) / 2):
            return ""
        ((prefix, _),) = prefixes.most_common(1)
        short = {name: name.removeprefix(prefix) for name in self.tensors}
        if len(set(short.values())) < len(short):
            return ""
        self.tensors = {short[name]: tensor for name, tensor in self.tensors.items()}
        self.weights = {short[name] for name in self.weights}
        return prefix

    def spare(self, other: "_Side") -> set[str]:
        """Returns the names that only this file has, and that hold nothing learned or only repeat a tied weight."""
        compared = {tensor.data for name, tensor in self.tensors.items() if name in other.tensors}
        alone = {name: tensor for name, tensor in self.tensors.items() if name not in other.tensors}
        return {name for name, one in alone.items() if one.data in compared or is_regenerated(name, one.shape)}


def _sides(first: Checkpoint, second: Checkpoint) -> tuple[_Side, _Side]:
    """Names the tensors of both files, so that a file's only set of weights meets its counterpart under any entry."""
    if min(len(first.weight_sets), len(second.weight_sets)) > 1:
        shared = {weights.name for weights in first.weight_sets} & {weights.name for weights in second.weight_sets}
        if shared:
            return _side(first, None), _side(second, None)
    return _side(first, _counterpart(first, second)), _side(second, _counterpart(second, first))


def _counterpart(checkpoint: Checkpoint, other: Checkpoint) -> WeightSet:
    """Returns the set that shares most keys with the other file's weights. Among equals, it is the likeliest."""
    keys = {key for weights in other.weight_sets for key in weights.entries}
    return max([checkpoint.weights, *checkpoint.weight_sets], key=lambda weights: len(keys & weights.entries.keys()))


def _side(checkpoint: Checkpoint, main: WeightSet | None) -> _Side:
    """Names the tensors of one file. The keys of `main` stand bare, and all others have their full names."""
    side = _Side()
    for weights in checkpoint.weight_sets:
        home = () if weights is main else weights.route
        # A quantized or reparametrized weight is compared as the weight that its pieces stand for.
        for route, tensor in walk(with_weights(weights.entries, groups_of(checkpoint, weights))):
            side.add(route_name(home + route), tensor, is_weight=True)
    listed = {weights.route + route for weights in checkpoint.weight_sets for route, _ in walk(weights.entries)}
    for tree in (checkpoint.tree, checkpoint.left_behind):
        for route, tensor in cancellable(walk(tree)):
            if route not in listed:
                side.add(route_name(route), tensor, is_weight=not checkpoint.weight_sets)
    return side


def _pairs(first: _Side, second: _Side, *, is_ordered: bool) -> list[TensorPair]:
    names = list(first.tensors | second.tensors)
    if not is_ordered:
        names = in_natural_order(names)
    weights = (first.weights | second.weights) - first.spare(second) - second.spare(first)
    obstacles = {name: _obstacle(first.tensors.get(name), second.tensors.get(name)) for name in cancellable(names)}
    comparable = [name for name, obstacle in obstacles.items() if not obstacle]
    differences = measure_differences({name: (first.tensors[name], second.tensors[name]) for name in comparable})
    pairs = []
    for name in cancellable(names):
        difference = differences.get(name)
        outcome = obstacles[name] or (Outcome.CHANGED if differences[name].differs else Outcome.IDENTICAL)
        before, after = first.tensors.get(name), second.tensors.get(name)
        pairs.append(TensorPair(name, outcome, before, after, name in weights, difference))
    return pairs


def _obstacle(before: Tensor | None, after: Tensor | None) -> Outcome | None:
    """Returns why the values cannot be compared, or None if they can."""
    if not before or not after:
        return Outcome.ADDED if after else Outcome.REMOVED
    if not is_measurable(before) or not is_measurable(after):
        return Outcome.UNREADABLE
    return Outcome.RESHAPED if before.shape != after.shape else None


def _finite(figure: float) -> float | None:
    return figure if math.isfinite(figure) else None
