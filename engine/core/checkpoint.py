"""Defines the opened checkpoint that every format gives. It holds the index, and never the values."""

from collections.abc import Mapping
from dataclasses import field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..base.findings import Finding, Topic
from ..base.frameworks import TORCH, Framework
from ..base.frozen import frozen
from .blobs import Blob
from .checksums import Checksum
from .lineage import LeftOut, Step
from .model_facts import AskLibrary
from .modules import Module
from .operands import Operand
from .package import Package
from .tensor import Tensor
from .tree import route_name, walk
from .weights import WeightSet, find_weight_sets

UNREADABLE = "unknown"  # Replies give this as the format of a file that no reader could open.


class OwnFormat(NamedTuple):
    """Describes a file that holds more than weights, all of which its library's loader needs."""

    kind: str  # This completes the sentence "The file is …".
    loader: str
    rest: str  # This names what the file holds beside the weights.


class _Index:
    """Finds the tensors and the weights of a tree once, for all the copies of a checkpoint that have this tree."""

    def __init__(self, tree: Any, left_behind: Any, framework: Framework) -> None:
        self.tree = tree
        self.left_behind = left_behind
        self.framework = framework

    def is_of(self, tree: Any, left_behind: Any, framework: Framework) -> bool:
        return self.tree is tree and self.left_behind is left_behind and self.framework is framework

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        named: dict[str, Tensor] = {}
        for tree in (self.tree, self.left_behind):
            for route, tensor in walk(tree):
                name = route_name(route)
                named[f"{name} ({len(named)})" if name in named else name] = tensor
        return named

    @cached_property
    def weight_sets(self) -> list[WeightSet]:
        return find_weight_sets(self.tree, mixed=self.framework.flat_optimizer_state)


@frozen(eq=False)
class Checkpoint:
    format: str
    tree: Any
    findings: tuple[Finding, ...] = ()  # what reading it showed
    left_behind: Any = None  # tensors that are in the file and in no state dict: shown, never exported
    metadata: Mapping[str, Any] = field(default_factory=dict)
    checksums: tuple[Checksum, ...] = ()  # those that cover no single tensor
    ordered: bool = False  # whether the format keeps keys in the order in which they were given
    framework: Framework = TORCH  # whose names and layouts the weights follow
    pickled: Blob | None = None  # the bytes that --keep-objects copies
    own_format: OwnFormat | None = None
    config: Mapping[str, Any] | None = None  # the Hugging Face config.json beside it
    config_changes: Mapping[str, Any] = field(default_factory=dict)
    metadata_changes: Mapping[str, str] = field(default_factory=dict)  # the user's own; empty text removes a key
    package: Package | None = None  # the folder around the weights, if a folder was opened
    adapter_config: Mapping[str, Any] | None = None  # PEFT's adapter_config.json beside it
    adapter_config_changed: bool = False  # an export needs it, since the one on disk no longer fits
    merged_base: Path | None = None  # the base that an adapter was merged into to make it
    ask_library: AskLibrary | None = None  # A task sets this, so that edits can learn the facts of the model.
    tied_copies: tuple[str, ...] = ()  # A merge added these names for a strict load. from_pretrained ties them itself.
    focus: str | None = None  # the set of weights that edits act on
    declined: frozenset[str] = frozenset()  # the codes whose safe fixes are not to be applied unasked
    resolved: frozenset[str] = frozenset()  # the codes of the faults that the user has accepted
    path: Path = Path()
    files: tuple[Path, ...] = ()  # all that it was read from
    stamps: tuple[tuple[int, int], ...] = ()  # the size and time of each, when it was read
    operands: Mapping[str, Operand] = field(default_factory=dict)  # what the file's graph does with each tensor
    left_out: tuple[LeftOut, ...] = ()  # what the source has beside its tensors, and no export carries
    modules: tuple[Module, ...] = ()  # of the pickled models in it, each before its children
    steps: tuple[Step, ...] = ()  # where the edits have moved its tensors
    original: "Checkpoint | None" = None  # as it was before the first of those steps
    _index: _Index = field(default_factory=lambda: _Index(None, None, TORCH), repr=False)  # `replace` carries it over

    def __post_init__(self) -> None:
        if not self._index.is_of(self.tree, self.left_behind, self.framework):
            object.__setattr__(self, "_index", _Index(self.tree, self.left_behind, self.framework))

    def edited(self, tree: Any, *steps: Step) -> "Checkpoint":
        """Returns a copy with another tree, and records the steps that led to it."""
        return replace(self, tree=tree, steps=(*self.steps, *steps), original=self.original or self)

    @property
    def is_readable(self) -> bool:
        """Says whether a reader could open the file. If none could, `findings` says why."""
        return self.format != UNREADABLE

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.stamps)

    @property
    def modified(self) -> int:
        return max((time for _, time in self.stamps), default=0)

    def has_finding(self, topic: Topic) -> bool:
        return any(finding.topic is topic for finding in self.findings)

    def findings_except(self, topic: Topic) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.topic is not topic)

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Gives every tensor anywhere in the file, by its full name."""
        return self._index.tensors

    @property
    def weight_sets(self) -> list[WeightSet]:
        return self._index.weight_sets

    @cached_property
    def weights(self) -> WeightSet:
        """Gives the set of weights in focus, or else the likeliest one. It is empty if the file has none."""
        sets = sorted(self.weight_sets, key=lambda candidate: candidate.name != self.focus)
        return sets[0] if sets else WeightSet((), {})

    @cached_property
    def same_layout_sets(self) -> list[WeightSet]:
        """Gives the weights and every set with the same keys and shapes, so that an EMA copy is mended with them."""
        return [s for s in self.weight_sets if s is self.weights or s.shapes == self.weights.shapes]

    @property
    def untrained(self) -> dict[str, str]:
        return {name: tensor.untrained for name, tensor in self.tensors.items() if tensor.untrained}

    @cached_property
    def parameter_count(self) -> int:
        return sum({tensor.data: tensor.count for tensor in self.weights.tensors.values()}.values())
