"""What a user asks for, by flags or by arguments, and the steps that every such request starts with."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from ..engine.architecture import Architecture
from ..engine.architectures.targets import TargetRequest, resolve
from ..engine.checkpoint import Checkpoint
from ..engine.checks.case import Options
from ..engine.edits.base import Edit
from ..engine.edits.recipe import read_recipe, replay
from ..engine.edits.whole import Extract
from ..engine.findings import BadRequest
from ..engine.formats.opening import open_or_explain
from ..engine.probe.runner import Probe


@dataclass
class Request:
    target: TargetRequest | None = None
    options: Options = field(default_factory=Options)
    probe: Probe = field(default_factory=Probe)
    weights: str | None = None
    recipe: Path | None = None
    _built: Architecture | None = None

    @property
    def inputs(self) -> tuple[Path, ...]:
        return (*(self.target.files if self.target else ()), *filter(None, [self.recipe]))

    def open(self, path: Path) -> tuple[Checkpoint, Architecture | None, list[Edit]]:
        """The checkpoint after the recipe and the choice of weights, its target, and the edits so far."""
        edits = read_recipe(self.recipe) if self.recipe else []
        if self.weights is not None:
            edits.append(Extract(self.weights))
        if edits and self.options.keep_objects:
            raise BadRequest.of(
                "bad-request", "--keep-objects changes device tags alone", "Leave out the other options."
            )
        checkpoint = open_or_explain(path)
        if checkpoint.format == "unknown":
            return checkpoint, None, []
        target = self._built or (resolve(self.target, self.probe, checkpoint) if self.target else None)
        self._built = target if target and target.build else None  # a model is built once for many files
        return replay(checkpoint, edits), target, edits


def parse_size(text: str) -> int:
    """Such as 500MB or 2GiB."""
    match = re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", text, re.I)
    size = (
        int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index((match[2] or " ").lower())) if match else 0
    )
    if not size:
        raise BadRequest.of("bad-request", f"{text} is not a size", "Give one such as 500MB or 2GiB.")
    return size
