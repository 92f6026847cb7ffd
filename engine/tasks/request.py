"""Holds what a user asks for. The command line and the API both make their request with `Request.of`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..base.edit import Edit
from ..checks.context import Options
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..edits.everyday import Select, SetMetadata
from ..edits.keys import RenamePattern
from ..edits.whole import Extract
from ..formats.opening import open_or_explain
from ..probe.client import Probe
from ..targets.library_facts import with_library
from ..targets.request import TargetRequest
from .recipes import open_recipe
from .revision import Input, Revision
from .validation import as_model_arguments, as_names, as_path, as_text, as_texts, require, require_valid

Pairs = Mapping[str, str] | Iterable[tuple[str, str]]


@dataclass
class Request:
    target: TargetRequest | None = None
    options: Options = field(default_factory=Options)
    probe: Probe = field(default_factory=Probe)
    weights: str | None = None
    recipe: Path | None = None
    edits: Sequence[Edit] = ()  # These follow the recipe and the choice of weights.
    recipe_inputs: dict[str, Path] = field(default_factory=dict)
    source_model: TargetRequest | None = None
    model_input: str | None = None
    _built: Architecture | None = None

    @classmethod
    def of(
        cls,
        probe: Probe,
        *,
        arch: Any = None,
        arch_args: Mapping[str, Any] | None = None,
        arch_config: Any = None,
        source_arch: Any = None,
        source_arch_args: Mapping[str, Any] | None = None,
        input: Any = None,
        weights: str | None = None,
        recipe: Any = None,
        recipe_inputs: Mapping[str, Any] | None = None,
        keep: Iterable[str] = (),
        drop: Iterable[str] = (),
        rename: Pairs | None = None,
        metadata: Pairs | None = None,
        accept: Iterable[str] = (),
        keep_tied: Iterable[str] = (),
        **choices: Any,
    ) -> "Request":
        """Validates values as a user gave them, and raises BadRequest for any that could not be used.

        The keywords are those of the API. `choices` are the other fields of `Choices`.
        """
        options = Options(accept=as_names(accept), keep_tied=as_names(keep_tied), **choices)
        require_valid(options)
        require(recipe is not None or not recipe_inputs, "A recipe's inputs are given, but no recipe")
        require(weights is None or isinstance(weights, str), "The set of weights must be named by text")
        return cls(
            _target_request("target", arch, arch_args, arch_config),
            options,
            probe,
            weights=weights,
            recipe=None if recipe is None else as_path(recipe),
            edits=_everyday_edits(as_names(keep), as_names(drop), as_texts(rename), dict(as_texts(metadata))),
            recipe_inputs={name: as_path(place) for name, place in (recipe_inputs or {}).items()},
            source_model=_target_request("source model", source_arch, source_arch_args, None),
            model_input=None if input is None else as_text(input),
        )

    @property
    def files(self) -> tuple[Path, ...]:
        """Returns the files that the request reads beside the checkpoints."""
        files = self.target.files if self.target else []
        if self.recipe:
            files.append(self.recipe)
        return tuple(files)

    def open(self, path: Path) -> Revision:
        """Opens a checkpoint with the request's recipe, choice of weights, edits and target."""
        edits = open_recipe(self.recipe, self.recipe_inputs) if self.recipe else []
        if self.weights is not None:
            edits.append(Extract(self.weights))
        edits += self.edits
        source = with_library(open_or_explain(path), self.probe)
        revision = Revision(source, tuple(edits), None, self.target, self.source_model, self.model_input)
        # Kept objects are their own model, so no other is built for them.
        if not source.is_readable or self.options.keep_objects:
            return revision
        return replace(revision, target=self._architecture(source))

    def input(self, path: Path) -> Input:
        return Input(path, partial(self.open, path))

    def inputs(self, paths: Iterable[Path]) -> list[Input]:
        return [self.input(path) for path in paths]

    def _architecture(self, source: Checkpoint) -> Architecture | None:
        if self._built or not self.target:
            return self._built
        from ..targets.resolving import resolve  # A job without a target is spared these imports.

        # The user's code is searched for the model of the chosen set of weights.
        target = resolve(self.target, self.probe, replace(source, focus=self.weights) if self.weights else source)
        # A model is built once for many files, unless it takes its arguments or its keys' spelling from each file.
        if target.build and not target.pretrained and not target.found:
            self._built = target
        return target


def parse_size(text: str) -> int:
    """Returns the number of bytes in a size such as 500MB or 2GiB."""
    size = 0
    if match := re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", text, re.I):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = int(float(number) * (1024 if binary else 1000) ** power)
    require(size, f"{text} is not a size", "Give one such as 500MB or 2GiB.")
    return size


def _target_request(role: str, spec: Any, arguments: Mapping[str, Any] | None, config: Any) -> TargetRequest | None:
    if spec is None:
        require(not arguments and config is None, f"Settings are given for a {role}, but no {role} is named")
        return None
    return TargetRequest(as_text(spec), as_model_arguments(arguments), None if config is None else as_path(config))


def _everyday_edits(
    keep: Sequence[str], drop: Sequence[str], rename: Iterable[tuple[str, str]], metadata: dict[str, str]
) -> list[Edit]:
    """Returns edits that choose keys by the source's names, and rename them after that."""
    edits: list[Edit] = []
    if keep or drop:
        edits.append(Select(keep, drop))
    edits += [RenamePattern(old, new, anchored=True) for old, new in rename]
    if metadata:
        edits.append(SetMetadata(metadata))
    return edits
