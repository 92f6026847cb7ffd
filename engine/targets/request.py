"""Holds a target as the user gave it, and the refusals that every kind of target shares."""

import ast
import os
from collections.abc import Iterable, Mapping
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from ..base.findings import BadRequest, Refusal, Topic
from ..base.frozen import frozen
from ..probe.runner import ProbeFailed

CODES = {
    "bad-target": "The target is unknown, no model in its code fits the weights, or the code raised an error or hung. "
    "The message names the nearest model, or gives the code's own error.",
}


@frozen()
class TargetRequest:
    spec: str
    args: Mapping[str, Any] = field(default_factory=dict)
    config: Path | None = None  # This is a library model's config, or a settings file for the user's code.
    search: bool = False  # A named class takes the values that make the weights fit, instead of its defaults.
    assumed: frozenset[str] = frozenset()  # These names in `args` are still guesses, and not the user's word.
    root: Path | None = None  # A named class is searched within this folder, and not the one guessed from its file.

    def for_class(self, arch: str) -> "TargetRequest":
        """Returns the request for one class that this search has listed, with the same folder around it."""
        if arch == self.spec:
            return self
        folder = self.path if self.path and self.path.is_dir() else None
        return replace(self, spec=arch, search=True, root=self.root or folder)

    @property
    def files(self) -> list[Path]:
        files = [Path(self.spec), Path(self.spec.rpartition(":")[0])]
        if self.config:
            files.append(self.config)
        if os.path.isdir(self.spec):
            files += Path(self.spec).iterdir()
        return files

    @property
    def path(self) -> Path | None:
        """Returns the file or the folder that the whole text names, if there is one."""
        return Path(self.spec) if self.spec and os.path.exists(self.spec) else None


def parse_args(pairs: Iterable[str]) -> dict[str, Any]:
    """Reads texts such as num_classes=7 or config.heads=4. A value that is no Python literal stays text."""
    args = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not all(part.isidentifier() for part in name.strip().split(".")):
            raise bad_target(f"{pair} is not of the form name=value")
        try:
            args[name.strip()] = ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
        except (ValueError, SyntaxError):
            args[name.strip()] = text
    return args


def bad_target(title: str, detail: str = "") -> Refusal:
    return BadRequest.of("bad-target", title, detail)


def unbuilt(name: str, failure: ProbeFailed, advice: str = "") -> Refusal:
    """Returns the refusal for a model that the child could not build."""
    detail = f"{str(failure).rstrip('.')}."
    hint = ""
    if failure.absent:
        detail += " Choose a Python environment that has it."
        hint = "Name its interpreter with --python."
    elif "required" in detail and "argument" in detail:
        detail += " Pass each as name=value."
        hint = "Use --arch-arg."
    topic = Topic.ENVIRONMENT if failure.absent else Topic.OTHER
    return BadRequest.of(
        "bad-target", f"{name} could not be built", f"{detail} {advice}".strip(), topic=topic, hint=hint
    )
