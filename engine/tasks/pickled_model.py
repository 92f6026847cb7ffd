"""Lets a pickled model be its own target, where the user chose none."""

from dataclasses import replace

from ..base.findings import Refusal, Topic, errors_in
from ..core.checkpoint import Checkpoint
from ..core.tree import Route
from ..edits.whole import Extract
from ..export.objects.recovering import recovered_target, require_runnable
from ..probe.client import Probe
from .revision import Revision


def with_pickled_target(revision: Revision, probe: Probe, *, must_run: bool) -> Revision:
    """Returns the revision with the model that its pickle holds as the target. It may start a child process.

    With `must_run`, it refuses a model whose forward the file does not hold.
    """
    route = None if revision.target else _route_to_model(revision)
    if route is None:
        return revision
    source = revision.source
    # The layers are read from a copy of the whole pickle, so no fault of the file can be mended first.
    faults = [error for error in errors_in(source.findings) if error.topic in (Topic.CODE, Topic.CUT)]
    if faults:
        raise Refusal(replace(fault, fix=None) for fault in faults)
    target = recovered_target(source, route, probe, revision.model_input)
    if must_run:
        require_runnable(target)
    return replace(revision, target=target)


def _route_to_model(revision: Revision) -> Route | None:
    source: Checkpoint = revision.source
    if source.pickled is None or source.format == "torchscript":
        return None
    chosen = [edit.name for edit in revision.edits if isinstance(edit, Extract) and edit.name is not None]
    name = chosen[0] if chosen else source.weights.name
    if all(module.model != name for module in source.modules):
        return None
    return next((weights.route for weights in source.weight_sets if weights.name == name), None)
