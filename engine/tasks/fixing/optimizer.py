"""Takes optimizer state along with the parameters that the edits dropped, changed or put in another order."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...base.edit import Edit
from ...base.findings import Finding
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...core.lineage import Move, Step, trace
from ...core.names import leaf
from ...core.optimizers import Optimizer, find_optimizers, model_parameters, owners, parameters_of
from ...core.tree import at, like, replaced
from ...core.weights import WeightSet, moment_owner
from ...edits.keys import Reorder

STALE = "Optimizer state of a parameter that was dropped or changed"
Groups = list[dict[str, int | None]]  # each parameter in order, with its old number or None to start afresh


class Ancestry(NamedTuple):
    """What became of the source's parameters."""

    parents: dict[str, list[str]]  # for each parameter of the edited weights, in their order
    unchanged: dict[str, str]  # the source's key, for each that is still the very same tensor


def order_for_optimizer(checkpoint: Checkpoint, target: Architecture | None) -> list[Edit]:
    """Returns the edit that puts the weights in the model's order, if an optimizer is to follow them there."""
    if not target or not target.ordered or not any(find_optimizers(checkpoint.tree)):
        return []
    # A pasted error gives no dtypes, and no order either.
    wanted = [key for key in model_parameters(target) if key in checkpoint.weights.entries]
    places = {key: place for place, key in enumerate(checkpoint.weights.entries)}
    if wanted == sorted(wanted, key=places.__getitem__):
        return []
    return [Reorder([key for key in target.slots if key in checkpoint.weights.entries])]


def follow_parameters(edited: Checkpoint, target: Architecture | None) -> tuple[Checkpoint, list[Finding]]:
    """Moves each optimizer's state along with its parameters, and returns warnings about any that could not follow."""
    source = edited.original
    if not source:
        return edited, []
    weights = next((found for found in source.weight_sets if found.route == edited.weights.route), None)
    if weights and source.framework.flat_optimizer_state:
        return _without_stale_moments(edited, weights), []
    optimizers = list(find_optimizers(edited.tree))
    if not weights or not optimizers:
        return edited, []
    ancestry = _ancestry(weights, edited, target)
    is_disturbed = list(parameters_of(weights)) != [ancestry.unchanged.get(key) for key in ancestry.parents]
    others = [found for found in source.weight_sets if found.shapes != weights.shapes]
    findings = []
    for optimizer in optimizers:
        if any(owners(optimizer, other) for other in others) and not _covers(optimizer, weights):
            continue
        keys = owners(optimizer, weights)
        if keys and not is_disturbed:
            new_keys = {old: new for new, old in ancestry.unchanged.items()}
            groups: Groups = [{new_keys.get(keys[n], keys[n]): n for n in group} for group in optimizer.groups]
            edited = _renumbered(edited, optimizer, groups)  # only the names that it records can have changed
        elif keys:
            groups = _regrouped(optimizer, keys, ancestry, takes_new=len(optimizers) == 1)
            edited = _renumbered(edited, optimizer, groups)
        elif is_disturbed:
            findings.append(_cannot_follow(optimizer))
    return edited, findings


def _covers(optimizer: Optimizer, weights: WeightSet) -> bool:
    return len(owners(optimizer, weights) or ()) == len(parameters_of(weights))


def _ancestry(weights: WeightSet, edited: Checkpoint, target: Architecture | None) -> Ancestry:
    lineage = trace(((*weights.route, key) for key in weights.tensors), edited.steps)
    buffers = {key for key, slot in target.slots.items() if slot.buffer} if target else set()
    parents: dict[str, list[str]] = {}
    unchanged = {}
    for key in parameters_of(edited.weights):
        origin = lineage.origins.get((*weights.route, key))
        if origin:
            parents[key] = [route[-1] for route in origin.sources]
            if origin.values_kept:
                unchanged[key] = parents[key][0]
        elif key not in buffers:
            parents[key] = []
    return Ancestry(parents, unchanged)


def _regrouped(optimizer: Optimizer, keys: Mapping[int, str], ancestry: Ancestry, takes_new: bool) -> Groups:
    numbers = {key: number for number, key in keys.items()}
    group_of = {keys[number]: index for index, group in enumerate(optimizer.groups) for number in group}
    groups: Groups = [{} for _ in optimizer.groups]
    for key, parents in ancestry.parents.items():
        homes = [group_of[parent] for parent in parents if parent in group_of]
        if homes:
            groups[homes[0]][key] = numbers.get(ancestry.unchanged.get(key, ""))
        elif takes_new and not parents:
            groups[_group_for_new(key, group_of)][key] = None
    return groups


def _group_for_new(key: str, group_of: Mapping[str, int]) -> int:
    """Returns a new parameter's group: that of the one it replaces, or else of the last with its role."""
    role = leaf(key)
    alike = [index for other, index in group_of.items() if leaf(other) == role]
    return group_of.get(key, alike[-1] if alike else 0)


def _renumbered(checkpoint: Checkpoint, optimizer: Optimizer, groups: Groups) -> Checkpoint:
    same_numbers = [list(group.values()) for group in groups] == optimizer.groups
    if same_numbers and not any("param_names" in group for group in optimizer.param_groups):
        return checkpoint
    olds = [old for group in groups for old in group.values()]
    kept = {old: new for new, old in enumerate(olds) if old in optimizer.state}
    param_groups, start = [], 0
    for settings, members in zip(optimizer.param_groups, groups, strict=True):
        changes: dict[str, Any] = {"params": list(range(start, start + len(members)))}
        if "param_names" in settings:
            changes["param_names"] = list(members)
        param_groups.append(settings | changes)
        start += len(members)
    state = {new: optimizer.state[old] for old, new in kept.items()}
    record = at(checkpoint.tree, optimizer.route)
    record = like(record, (record | {"state": state, "param_groups": param_groups}).items())
    moves = [Move(((old,),), ((new,),), values_kept=True) for old, new in kept.items()]
    moves += [Move(((old,),), (), reason=STALE) for old in optimizer.state if old not in kept]
    return checkpoint.edited(
        replaced(checkpoint.tree, optimizer.route, record), Step(moves, (*optimizer.route, "state"))
    )


def _cannot_follow(optimizer: Optimizer) -> Finding:
    detail = (
        f"Parameters were dropped, changed or reordered, and nothing shows whose state each entry of {optimizer.name} "
        "is. It is written as it was, and no longer fits: start a new optimizer."
    )
    return Finding("optimizer-state", "warning", "The optimizer's state could not follow the weights", detail)


def _without_stale_moments(edited: Checkpoint, weights: WeightSet) -> Checkpoint:
    """Drops MindSpore's moments of weights that are gone, since its loader would take one for a missing weight."""
    assert edited.original
    record = at(edited.original.tree, weights.route)
    moments = {
        key: moment_owner(key, weights.entries) for key in record if isinstance(key, str) and key not in weights.entries
    }
    lineage = trace(((*weights.route, key) for key in record), edited.steps)
    unchanged = {origin.sources[0][-1] for origin in lineage.origins.values() if origin.values_kept}
    stale = {key for key, owner in moments.items() if owner and owner not in unchanged}
    dropped = {route[-1] for route, origin in lineage.origins.items() if origin.sources[0][-1] in stale}
    if not dropped:
        return edited
    state = at(edited.tree, weights.route)
    state = like(state, ((key, value) for key, value in state.items() if key not in dropped))
    step = Step([Move(tuple(dropped), (), reason=STALE)], weights.route)
    return edited.edited(replaced(edited.tree, weights.route, state), step)
