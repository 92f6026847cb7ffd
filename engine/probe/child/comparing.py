"""Runs the source model and the target on one input, says whether they agree, and may search for what makes them."""

from __future__ import annotations

import itertools
from typing import Any, Callable

from . import steps
from .judging import TOLERANCE, Judgement, is_telling, judge, relative_error
from .leftovers import pair_leftovers
from .runnable import CannotRun, Runnable, layer_and_role, own_imports, read_arrays, runnable
from .samples import NoInput, find_sample
from .searching import BY_ORDER, JUMP, NOISE, Search, differences, distances
from .tracing import Call, Trace, trace

SECONDS_IF_AGREEING = 20  # outputs that agree loosely are searched too, since a wrong order can hide there


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    try:
        return _compare(request, send)
    except CannotRun as reason:
        return {"cannot": str(reason), "needs_input": isinstance(reason, NoInput)}


def _compare(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    with own_imports(request["source"]):
        source = runnable(request["source"])
    absent = source.load_as_published(read_arrays(request["source_weights"]))
    if 4 * len(absent) > len(source.slots):
        raise CannotRun(f"the file does not load into the source model, which lacks {absent[0]} and others")
    target = runnable(request["target"])
    arrays = read_arrays(request["weights"])
    unfilled = target.load_as_published(arrays) if request["is_fixed"] else target.load(arrays)
    made_up = _layers([*unfilled, *request["made_up"]])
    sample, calls, (theirs, ours) = find_sample(request, [source, target], [_layers(absent), made_up])

    found = []
    paired: list[str] = []
    pairing = pair_leftovers(arrays, source, theirs, target, ours) if request["may_pair"] else []
    if pairing:
        before = made_up
        arrays = steps.applied(arrays, pairing)
        made_up = _layers([*target.load(arrays), *request["made_up"]])
        ours = trace(target, calls[1], made_up)
        paired = [layer for layer in before if layer not in made_up]
        found.append({"what": BY_ORDER, "layers": paired, "steps": pairing})

    judgement = judge(theirs, ours)
    is_complete = True
    if judgement.differing and _is_random(source, calls[0], theirs):
        raise CannotRun("the source model draws random numbers, so no two runs of it agree")
    if request["search"] and next(differences(theirs, ours), None):
        agrees = bool(judgement.agreeing) and not judgement.differing
        seconds = min(request["seconds"], SECONDS_IF_AGREEING) if agrees else request["seconds"]
        search = Search(source, theirs, target, calls[1], arrays)
        after, is_complete = search.run(ours, seconds, lambda done, total: send(progress=[done, total]))
        if search.kept and (not agrees or _is_better(judge(theirs, after), judgement)):
            found += [{"what": one.what, "layers": list(one.layers), "steps": one.steps} for one in search.kept]
            ours = after
            judgement = judge(theirs, after)

    # The layers of an old head may have the shapes of a new head's, and still not be them.
    unfounded = [layer for layer in paired if layer in ours.fed and not ours.bits[layer] & judgement.used]
    if unfounded and not judgement.differing and judgement.up_to_head:
        return _compare({**request, "may_pair": False}, send)
    return {
        "input": sample.describe(),
        "found": found,
        "searched": request["search"],
        "search_was_cut": not is_complete,
        "differs": bool(judgement.differing),
        "is_telling": any(is_telling(result, sample.batch) for result in judgement.agreeing),
        "error": judgement.error,
        "up_to_head": judgement.up_to_head,
        "first": _first_difference(theirs, ours, judgement) if judgement.differing else None,
        "layers": _describe_layers(target, theirs, ours, judgement),
    }


def _layers(keys: list[str]) -> list[str]:
    return list(dict.fromkeys(layer_and_role(key)[0] for key in keys))


def _is_random(model: Runnable, call: Call, first: Trace) -> bool:
    model.seed += 1
    pairs = zip(first.outputs, trace(model, call, only="").outputs)
    return any(a.size != b.size or relative_error(a.values, b.values) > TOLERANCE for a, b in pairs)


def _is_better(after: Judgement, before: Judgement) -> bool:
    if after.differing or not after.agreeing:
        return False
    return (after.error or 0) * JUMP < (before.error or 0) or bool(after.covered & ~before.covered)


def _first_difference(theirs: Trace, ours: Trace, judgement: Judgement) -> dict[str, Any]:
    """The start of the difference that lasts to the output. One that later layers do not show is harmless."""
    upstream = ours.layers_in(judgement.differing[0].ours.upstream)
    known = [(layer, size) for layer, size in distances(theirs, ours).items() if size is not None and layer in upstream]
    stretches = [list(run) for differs, run in itertools.groupby(known, lambda item: item[1] > NOISE) if differs]
    if not stretches:
        return {"layer": upstream[-1] if upstream else "", "is_fed": False}
    return {"layer": max(reversed(stretches), key=len)[0][0], "is_fed": True}


def _describe_layers(target: Runnable, theirs: Trace, ours: Trace, judgement: Judgement) -> list[dict[str, Any]]:
    """Those that ran come first, in that order."""
    layers = target.layers
    sizes = distances(theirs, ours)
    covered = judgement.covered
    rows = []
    for layer in dict.fromkeys([*ours.fed, *layers]):
        keys = [key for key in layers[layer].values() if target.is_learned(key)]
        if keys:
            rows.append(
                {
                    "name": layer,
                    "keys": keys,
                    "difference": sizes.get(layer),
                    "differs": (sizes.get(layer) or 0) > NOISE,
                    "ran": layer in ours.fed,
                    "is_new": bool(ours.bits[layer] & ours.made_up),
                    "is_covered": bool(ours.bits[layer] & covered),
                    "is_matrix": any(sum(size > 1 for size in target.shape(key)) > 1 for key in keys),
                }
            )
    return rows
