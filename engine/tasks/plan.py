"""Decides once which task a request is, and refuses what that task would ignore.

`diagnose`, a dry run, `fix`, the API and the window's export all start from `plan_for`. Each kind of plan lists
the options that it honours, so a new option is refused there until someone has made it work.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import field, replace
from pathlib import Path
from typing import ClassVar

from ..base.findings import BadRequest, Finding
from ..base.frozen import frozen
from ..checks.context import Options
from ..edits.whole import Resolve
from ..groups.adapters.keys import has_factors
from ..probe.client import Probe
from .pipeline import is_compiled, is_pipeline
from .revision import Input, Revision

CODES = {
    "bad-request": "A path, a recipe or a combination of options cannot be used.",
    "unused-option": "An option had nothing to act on in this checkpoint.",
}


@frozen()
class WeightsPlan:
    """The usual task: one model's weights are checked, repaired and written anew. It honours every option."""

    revision: Revision
    options: Options
    probe: Probe


@frozen()
class ObjectsPlan:
    """A pickled file stays the objects that it holds."""

    honours: ClassVar = {"keep_objects", "quick", "deep", "accept", "arch", "input"}

    revision: Revision
    options: Options
    probe: Probe


@frozen()
class PipelinePlan:
    """Each part of a pipeline is repaired against its own config, and all are written as one folder."""

    honours: ClassVar = {"quick", "deep", "accept", "weights_only", "keep_tied", "dtype"}

    folder: Path
    options: Options
    probe: Probe
    edited: Mapping[str, Revision] = field(default_factory=dict)  # The user has worked on these parts, by name.
    data_parallel_mode: str | None = None


Plan = WeightsPlan | ObjectsPlan | PipelinePlan


def plan_for(given: Input, options: Options, probe: Probe, *, data_parallel_mode: str | None = None) -> Plan:
    """Opens the input and returns the plan for it. Raises BadRequest for an option that cannot apply to it."""
    if data_parallel_mode and not is_compiled(given.path):
        raise BadRequest.of("bad-request", "Only a pipeline compiled for AWS Neuron has a data parallel mode")
    revision = given.open()
    if is_pipeline(given.path):
        advice = "A pipeline holds several models. To work on one of them, open its subfolder."
        _require_honoured(PipelinePlan.honours, revision, options, "a pipeline", advice)
        return PipelinePlan(given.path, options, probe, data_parallel_mode=data_parallel_mode)
    if options.keep_objects:
        return _objects_plan(revision, options, probe)
    unused = tuple(_unused_options(revision, options))
    if unused:
        source = replace(revision.source, findings=(*revision.source.findings, *unused))
        revision = replace(revision, source=source)
    return WeightsPlan(revision, options, probe)


def _objects_plan(revision: Revision, options: Options, probe: Probe) -> ObjectsPlan:
    # The file is copied and not edited, so a fault that the user has resolved in the window counts as accepted.
    resolved = [edit.code for edit in revision.edits if isinstance(edit, Resolve)]
    revision = replace(revision, edits=tuple(edit for edit in revision.edits if not isinstance(edit, Resolve)))
    advice = "The file's objects are copied as they are. To change its weights, export them without the objects."
    _require_honoured(ObjectsPlan.honours, revision, options, "a file whose objects are kept", advice)
    source = revision.source
    if source.is_readable and source.pickled is None:
        detail = f"{source.path.name} is not one pickled file, so it holds no objects."
        raise BadRequest.of("bad-request", "There are no objects to keep", detail)
    return ObjectsPlan(revision, replace(options, accept=[*options.accept, *resolved]), probe)


def _require_honoured(honours: Collection[str], revision: Revision, options: Options, task: str, advice: str) -> None:
    asked = {name: f'The option "{name.replace("_", " ")}"' for name in options.given()}
    if revision.target_request:
        asked["arch"] = "A target"
    if revision.source_model:
        asked["source_arch"] = "A source model"
    if revision.model_input:
        asked["input"] = "An input to run on"
    if revision.edits:
        asked["edits"] = "A recipe, a choice of weights or an edit"
    for name, subject in asked.items():
        if name not in honours:
            raise BadRequest.of("bad-request", f"{subject} cannot be applied to {task}", advice)


def _unused_options(revision: Revision, options: Options) -> Iterator[Finding]:
    """Warns instead of refusing, since the same options may serve several files, of which only some need them."""
    source = revision.source
    if not source.is_readable:
        return
    for name, value in {"strength": options.strength, "LoRA alpha": options.lora_alpha}.items():
        if value is not None and not has_factors(source.tensors):
            detail = "It applies to an adapter, and this checkpoint holds none."
            yield Finding("unused-option", "warning", f"The {name} was not used", detail)
