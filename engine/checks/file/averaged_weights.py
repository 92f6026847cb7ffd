"""Finds averaged weights that have no names, or whose BatchNorm statistics were never updated."""

from collections.abc import Iterator, Mapping

from ...base.findings import Finding, Fix, Topic
from ...base.wording import counted, short_list
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...core.names import child, leaf, parent
from ...core.tensor import Tensor, can_decode
from ...core.tree import at
from ...core.weights import WeightSet, is_average
from ...edits.shadows import NameShadows
from ...edits.whole import Extract
from ...groups.ema import aligned, nameless_averages, shadow_lists
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "nameless-average": "The file holds an EMA as `shadow_params`, or under names without dots. `--weights NAME` "
    "gives it the model's names. A list that was saved by itself takes them from the target, after review.",
    "batchnorm-statistics": "Averaged weights have BatchNorm statistics that need a new pass over data.",
}


def check(context: CheckContext) -> Iterator[Finding]:
    checkpoint = context.checkpoint
    if context.target and not checkpoint.weight_sets:
        yield from _lone_list(checkpoint, context.target)
        return
    for average in nameless_averages(checkpoint):
        title = f'The file holds averaged weights without their names, under "{average.name}"'
        if average.problem:
            yield Finding("nameless-average", "info", title, f"{average.problem}.")
            continue
        yield Finding(
            "nameless-average",
            "info",
            title,
            "They are usually the ones to evaluate. Their names and the model's buffers come from the raw weights.",
            choices=(Fix(f"Keep {average.name}", (Extract(average.name),), "review", "lossy"),),
            hint=f"Choose them with --weights {average.name}.",
        )
    for weights in checkpoint.weight_sets:
        if keys := _untouched_statistics(checkpoint, weights):
            yield _needs_a_pass(keys)


def _lone_list(checkpoint: Checkpoint, target: Architecture) -> Iterator[Finding]:
    lists = [routes for _, routes in shadow_lists(checkpoint)]
    if len(lists) != 1 or not target.ordered:
        return
    copies = {key for tie in target.ties for key in tie[1:]}
    parameters = {key: slot.shape for key, slot in target.slots.items() if not slot.buffer and key not in copies}
    if keys := aligned(parameters, [at(checkpoint.tree, route).shape for route in lists[0]]):
        evidence = tuple(f"{index} → {key}" for index, key in enumerate(keys))
        yield Finding(
            "nameless-average",
            "error",
            f"The file holds {counted(len(keys), 'averaged parameter')} in a list, without names",
            "Their shapes are those of the model's parameters, in order.",
            tuple(keys),
            Fix("Name them", (NameShadows(keys),), "review", "lossless", evidence),
            is_faithful=True,
            moves_tensors=True,
        )


def _untouched_statistics(checkpoint: Checkpoint, weights: WeightSet) -> list[str]:
    """Returns the running means of an averaged model, if all of them are still those of a new layer."""
    tensors = weights.tensors
    means = [key for key in tensors if key.endswith("running_mean")]
    if not means:
        return []
    counters = [key for key in tensors if leaf(key) == "n_averaged"]  # AveragedModel's
    if counters:
        homes = tuple(child(parent(key), "module.") for key in counters if not _is_all(tensors[key], 0))
        means = [key for key in means if key.startswith(homes)]
    elif is_average(weights.name):
        # A frozen or untrained model has new statistics in its raw weights too.
        raw = [other for other in checkpoint.same_layout_sets if not is_average(other.name)]
        if not raw or all(_is_new(raw[0].tensors, key) for key in means):
            return []
    else:
        return []
    return means if all(_is_new(tensors, key) for key in means) else []


def _is_new(tensors: Mapping[str, Tensor], mean: str) -> bool:
    variance = tensors.get(child(parent(mean), "running_var"))
    return mean in tensors and variance is not None and _is_all(tensors[mean], 0) and _is_all(variance, 1)


def _is_all(tensor: Tensor, value: int) -> bool:
    if tensor.is_absent or not can_decode(tensor.dtype):
        return False
    return all((values == value).all() for values in tensor.runs())


def _needs_a_pass(keys: list[str]) -> Finding:
    detail = (
        f"The weights were averaged, and {short_list([parent(key) for key in keys])} still have a mean of 0 and a "
        "variance of 1. In eval mode the model will be far off. Run torch.optim.swa_utils.update_bn on training data."
    )
    title = "The averaged model's BatchNorm statistics were never updated"
    return Finding("batchnorm-statistics", "warning", title, detail, tuple(keys), topic=Topic.VALUES, is_caveat=True)


CHECK = Check("averaged_weights", check, Stage.REPAIRS, CODES, after=("pieces",))
