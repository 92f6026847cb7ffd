"""What a user asks for, by flags or by arguments, and the steps that every such request starts with."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..base.edit import Edit
from ..base.findings import BadRequest
from ..checks.context import Options, only_device_tags
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..edits.everyday import Select, SetMetadata
from ..edits.keys import RenamePattern
from ..edits.whole import Extract
from ..formats.opening import open_or_explain
from ..probe.client import Probe
from ..targets.resolving import TargetRequest, resolve
from .recipes import open_recipe
from .revision import Input, Revision


@dataclass
class Request:
    target: TargetRequest | None = None
    options: Options = field(default_factory=Options)
    probe: Probe = field(default_factory=Probe)
    weights: str | None = None
    recipe: Path | None = None
    edits: Sequence[Edit] = ()  # asked for outright; they follow the recipe and the choice of weights
    recipe_inputs: dict[str, Path] = field(default_factory=dict)
    source_model: TargetRequest | None = None
    model_input: str | None = None
    _built: Architecture | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        """Those that it reads beside the checkpoints."""
        files = self.target.files if self.target else []
        if self.recipe:
            files.append(self.recipe)
        return tuple(files)

    def open(self, path: Path) -> Revision:
        """The checkpoint with its recipe, its choice of weights and its target."""
        edits = open_recipe(self.recipe, self.recipe_inputs) if self.recipe else []
        if self.weights is not None:
            edits.append(Extract(self.weights))
        edits += self.edits
        if edits and self.options.keep_objects:
            raise only_device_tags()
        source = open_or_explain(path)
        if not source.is_readable:
            return Revision(source)
        target = self._architecture(source)
        return Revision(source, tuple(edits), target, self.target, self.source_model, self.model_input)

    def inputs(self, paths: Iterable[Path]) -> list[Input]:
        return [Input(path, partial(self.open, path)) for path in paths]

    def _architecture(self, source: Checkpoint) -> Architecture | None:
        if self._built or not self.target:
            return self._built
        target = resolve(self.target, self.probe, source)
        if target.build and not target.pretrained:  # built once for many files, unless it takes in their spelling
            self._built = target
        return target


def everyday_edits(
    keep: Sequence[str], drop: Sequence[str], rename: Iterable[tuple[str, str]], metadata: Mapping[str, str]
) -> list[Edit]:
    """Keys are chosen by the source's names, and renamed after that."""
    edits: list[Edit] = []
    if keep or drop:
        edits.append(Select(keep, drop))
    edits += [RenamePattern(old, new, anchored=True) for old, new in rename]
    if metadata:
        edits.append(SetMetadata(dict(metadata)))
    return edits


def parse_size(text: str) -> int:
    """Such as 500MB or 2GiB."""
    size = 0
    if match := re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", text, re.I):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = int(float(number) * (1024 if binary else 1000) ** power)
    if not size:
        raise BadRequest.of("bad-request", f"{text} is not a size", "Give one such as 500MB or 2GiB.")
    return size
