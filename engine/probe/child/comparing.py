"""Runs the source model and the target on one input, says whether they agree, and may search for what makes them."""

from __future__ import annotations

import itertools
from typing import Any, Callable

from . import cells, steps
from .forms import attach_bare_biases
from .judging import TOLERANCE, Judgement, is_telling, judge, relative_error
from .leftovers import Leftovers, Pairing
from .runnable import CannotRun, Runnable, read_arrays, runnable
from .samples import NoInput, find_sample
from .searching import BY_ORDER, JUMP, NOISE, Search, agreement, differences, distances
from .tracing import Call, Trace, trace

SECONDS_IF_AGREEING = 20  # Outputs that agree loosely are searched too, since a wrong order can hide there.


def run(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    try:
        return _compare(request, send)
    except CannotRun as reason:
        return {"cannot": str(reason), "needs_input": isinstance(reason, NoInput)}


def _compare(request: dict[str, Any], send: Callable[..., None]) -> dict[str, Any]:
    source = runnable(request["source"])
    absent = source.load_as_published(read_arrays(request["source_weights"]))
    if 4 * len(absent) > len(source.slots):
        raise CannotRun(f"the file does not load into the source model, which lacks {absent[0]} and others")
    target = runnable(request["target"])
    arrays = read_arrays(request["weights"])
    unfilled = target.load(arrays) if request["may_pair"] else target.load_as_published(arrays)
    new_keys = [absent, [*unfilled, *request["made_up"]]]
    models = [source, target]
    sample, calls, runs = find_sample(request, models, list(map(_layers, models, new_keys)))
    for side, model in enumerate(models):
        if attach_bare_biases(model, runs[side]):
            runs[side] = trace(model, calls[side], _layers(model, new_keys[side]))
    source_run, target_run = runs

    found = []
    paired: list[str] = []
    if request["may_pair"]:
        leftovers = Leftovers(arrays, source, source_run, target, target_run, by_name=not request["ignores_names"])

        def run_with(pairing: Pairing) -> Trace:
            empty = target.load(steps.applied(arrays, pairing.steps))
            return trace(target, calls[1], _layers(target, [*empty, *request["made_up"]]))

        pairing = _best_pairing(leftovers, lambda one: agreement(source_run, run_with(one)))
        if pairing.steps:
            target_run = run_with(pairing)
            arrays = steps.applied(arrays, pairing.steps)
            paired = [one.name for one in leftovers.wanted if not target_run.bits[one.name] & target_run.made_up]
            found.append({"what": BY_ORDER, "layers": paired, "steps": pairing.steps})

    judgement = judge(source_run, target_run)
    is_complete = True
    if judgement.differing and _is_random(source, calls[0], source_run):
        raise CannotRun("the source model draws random numbers, so no two runs of it agree")
    if request["search"] and next(differences(source_run, target_run), None):
        agrees = bool(judgement.agreeing) and not judgement.differing
        seconds = min(request["seconds"], SECONDS_IF_AGREEING) if agrees else request["seconds"]
        search = Search(source, source_run, target, calls[1], arrays)
        after, is_complete = search.run(target_run, seconds, lambda done, total: send(progress=[done, total]))
        if search.kept and (not agrees or _is_better(judge(source_run, after), judgement)):
            found += [{"what": one.what, "layers": list(one.layers), "steps": one.steps} for one in search.kept]
            target_run = after
            judgement = judge(source_run, after)

    # The layers of an old head may have the shapes of a new head's, and still not be them.
    unfounded = [layer for layer in paired if layer in target_run.fed and not target_run.bits[layer] & judgement.used]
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
        "first": _first_difference(source_run, target_run, judgement) if judgement.differing else None,
        "layers": _describe_layers(target, source_run, target_run, judgement),
    }


def _best_pairing(leftovers: Leftovers, score: Callable[[Pairing], int]) -> Pairing:
    """Returns the pairing of the leftovers. If a style is open, such as the order of gates, each one is run."""
    usual = leftovers.pair(cells.Style())
    if not usual.gate_count:
        return usual
    return max(map(leftovers.pair, cells.styles(usual.gate_count)), key=score)


def _layers(model: Runnable, keys: list[str]) -> list[str]:
    layers = model.layer_by_key()
    return list(dict.fromkeys(layers[key] for key in keys if key in layers))


def _is_random(model: Runnable, call: Call, first: Trace) -> bool:
    model.seed += 1
    pairs = zip(first.outputs, trace(model, call, only="").outputs)
    return any(a.size != b.size or relative_error(a.values, b.values) > TOLERANCE for a, b in pairs)


def _is_better(after: Judgement, before: Judgement) -> bool:
    if after.differing or not after.agreeing:
        return False
    return (after.error or 0) * JUMP < (before.error or 0) or bool(after.covered & ~before.covered)


def _first_difference(source_run: Trace, target_run: Trace, judgement: Judgement) -> dict[str, Any]:
    """Returns where the difference that lasts to the output starts. One that later layers do not show is harmless."""
    upstream = target_run.layers_in(judgement.differing[0].ours.upstream)
    known = [
        (layer, size)
        for layer, size in distances(source_run, target_run).items()
        if size is not None and layer in upstream
    ]
    stretches = [list(run) for differs, run in itertools.groupby(known, lambda item: item[1] > NOISE) if differs]
    if not stretches:
        return {"layer": upstream[-1] if upstream else "", "is_fed": False}
    return {"layer": max(reversed(stretches), key=len)[0][0], "is_fed": True}


def _describe_layers(
    target: Runnable, source_run: Trace, target_run: Trace, judgement: Judgement
) -> list[dict[str, Any]]:
    """Returns a row for each of the target's layers. Those that ran come first, in that order."""
    layers = target.layers
    sizes = distances(source_run, target_run)
    covered = judgement.covered
    rows = []
    for layer in dict.fromkeys([*target_run.fed, *layers]):
        keys = [key for key in layers[layer].values() if target.is_learned(key)]
        if keys:
            rows.append(
                {
                    "name": layer,
                    "keys": keys,
                    "difference": sizes.get(layer),
                    "differs": (sizes.get(layer) or 0) > NOISE,
                    "ran": layer in target_run.fed,
                    "is_new": bool(target_run.bits[layer] & target_run.made_up),
                    "is_covered": bool(target_run.bits[layer] & covered),
                    "is_matrix": any(sum(size > 1 for size in target.shape(key)) > 1 for key in keys),
                }
            )
    return rows
