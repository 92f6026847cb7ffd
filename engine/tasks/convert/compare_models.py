"""Runs the source model beside the target, and puts what the child found into words."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from ...base.edit import Edit, Effect
from ...base.findings import BadRequest, Finding, Fix, Refusal, Topic
from ...base.progress import report
from ...base.wording import counted, short_list
from ...core.architecture import Architecture
from ...core.names import summarise
from ...edits.recipe import EDITS
from ...probe.client import Probe
from ...probe.handover import memory_shortfall, parse_input, write_arrays
from ...probe.runner import ProbeFailed
from ...targets.resolving import resolve
from ..fixing.run_results import LayerDifference, OutputComparison
from ..revision import Revision
from .source_model import float_tensors, known_source, source_weights, unrounded

CODES = {
    "outputs-differ": "The source model and the target, run on one input, gave other results. `keys` starts with the "
    "first layer that differs. `--accept outputs-differ` exports all the same; `--accept all` does not.",
}
SEARCH_SECONDS = 120
NAME_A_SOURCE = "Name the source model with --source-arch."
GIVE_AN_INPUT = "Give an input with --input, as a shape or an .npz file."


class Search(Enum):
    """How much a run may change in order to make the outputs agree."""

    NONE = auto()  # The run only compares.
    MEND = auto()  # The run may swap and regroup tensors that all have a place already.
    PAIR_LEFTOVERS = auto()  # The run first gives a place to the tensors that have none.
    PAIR_ALL = auto()  # The run ignores names, and first gives a place to every tensor.


def not_proved(why: str, hint: str = "", source: str = "") -> OutputComparison:
    text = f"It is not proved that the result computes what the source did: {why.rstrip('.')}."
    return OutputComparison("not-proved", text, source, hint=hint)


def find_source(revision: Revision, probe: Probe) -> Architecture | OutputComparison:
    """Returns the source model, or the reason why there can be no comparison. One that the user named must exist."""
    parse_input(revision.model_input)
    target = revision.target
    if not target or not target.build:
        return not_proved(f"{target.name} has no code to run" if target else "there is no target model to run")
    request = revision.source_model or known_source(revision)
    if not request:
        return not_proved("the source model is not known", NAME_A_SOURCE)
    try:
        model = resolve(request, probe, revision.source)
    except BadRequest as refusal:
        if revision.source_model:
            raise
        return not_proved(refusal.findings[0].summary, NAME_A_SOURCE)
    return model if model.build else not_proved(f"{model.name} has no code to run", NAME_A_SOURCE)


def run_both(
    revision: Revision, edits: Sequence[Edit], source: Architecture, probe: Probe, search: Search
) -> OutputComparison:
    """Runs the source model, and the target with the weights after the revision's edits and then `edits`."""
    target = revision.target
    assert target
    edits = [*revision.edits, *edits]
    parameters = _parameters(source) + _parameters(target)
    if why := memory_shortfall(parameters):
        return not_proved(why, source=source.name)
    seconds = max(SEARCH_SECONDS, 2 * probe.timeout)
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            before = float_tensors(source_weights(revision.source, edits, source))
            after = float_tensors(unrounded(revision.source, edits))
            request = {
                "source": source.build,
                "source_weights": write_arrays(before, Path(folder, "source")),
                "target": target.build,
                "weights": write_arrays(after, Path(folder, "target")),
                "made_up": [key for key, tensor in after.items() if tensor.untrained],
                "input": parse_input(revision.model_input),
                "search": search is not Search.NONE,
                "may_pair": search in (Search.PAIR_LEFTOVERS, Search.PAIR_ALL),
                "ignores_names": search is Search.PAIR_ALL,
                "seconds": seconds,
            }
            report("Running the source model and the target")
            timeout = 2 * (probe.timeout + seconds) + parameters / 1e6
            answer = probe.run("comparing", request, timeout, "Searching for what makes the outputs agree")
    except ProbeFailed as failure:
        why = f"{failure.absent} is not installed" if failure.absent else f"the run failed ({str(failure)[:400]})"
        return not_proved(why, source=source.name)
    except OSError as error:
        return not_proved(f"the weights could not be written to the temporary folder ({error.strerror})")
    except BadRequest:
        raise
    except Refusal as refusal:
        return not_proved(refusal.findings[0].title, source=source.name)
    if "cannot" in answer:
        return not_proved(answer["cannot"], GIVE_AN_INPUT if answer["needs_input"] else "", source.name)
    comparison = _verdict(answer, source.name, target.name)
    if comparison.verdict == "same" and any(edit.effect is Effect.ROUNDS for edit in edits):
        comparison = replace(comparison, text=f"{comparison.text} Both models ran in float32, before the cast.")
    layers = tuple(map(_layer, answer["layers"]))
    return replace(comparison, source=source.name, difference=answer["error"], layers=layers, fix=_fix(answer))


def _parameters(model: Architecture) -> int:
    return sum(math.prod(slot.shape or ()) for slot in model.slots.values())


def _verdict(answer: dict[str, Any], source: str, target: str) -> OutputComparison:
    if answer["differs"]:
        finding = _outputs_differ(answer, source, target)
        text = f"The result does not compute what {source} does: {_difference(answer['error'])}."
        return OutputComparison("different", text, findings=(finding,))
    carried = [layer for layer in answer["layers"] if not layer["is_new"]]
    unproved = [layer for layer in carried if not layer["is_covered"]]
    names = short_list(summarise(layer["name"] for layer in unproved))
    new = [layer["name"] for layer in answer["layers"] if layer["is_new"] and layer["ran"]]
    if answer["error"] is None:
        why = f"{short_list(new)} has new values" if new else "no output of one model has a counterpart in the other"
        return not_proved(why)
    if any(layer["ran"] and layer["is_matrix"] for layer in unproved) or 2 * len(unproved) > len(carried):
        where = f"follow the new values of {new[0]}" if new else "have no effect on a result that both models give"
        return not_proved(f"{counted(len(unproved), 'layer')} ({names}) {where}")
    if not answer["is_telling"]:
        return not_proved("the outputs agree, but hardly depend on the input, so wrong weights would agree too")
    extent = ", up to the head" if answer["up_to_head"] else ""
    precision = f"to within {answer['error']:.0e} of the largest output value" if answer["error"] else "exactly"
    text = f"On {answer['input']}, the result gives the outputs of {source}{extent}, {precision}."
    if unproved:
        text += f" The run does not cover {names}, which had no effect on the outputs."
    return OutputComparison("same", text, unproved=tuple(key for layer in unproved for key in layer["keys"]))


def _difference(error: float) -> str:
    if error >= 100:
        return "the outputs differ by far more than the largest output value, or are NaN"
    percent = f"{100 * error:.2g}" if error < 0.1 else f"{100 * error:,.0f}"
    return f"the outputs differ by up to {percent} % of the largest output value"


def _outputs_differ(answer: dict[str, Any], source: str, target: str) -> Finding:
    first = answer["first"]["layer"]
    if answer["first"]["is_fed"]:
        where = f"{first} is the first layer whose input differs, so look at what comes just before it."
    else:
        where = f"Every layer's input agrees, so look at {first or 'the last layer'} and what follows it."
    searched = ""
    if answer["searched"]:
        searched = " The search reached its limit." if answer["search_was_cut"] else " No swap or regrouping mends it."
    keys = [key for layer in answer["layers"] if layer["name"] == first for key in layer["keys"]]
    return Finding(
        "outputs-differ",
        "error",
        f"{target} does not compute what {source} does",
        f"On {answer['input']}, {_difference(answer['error'])}. {where}{searched} The models may "
        "differ in an activation, a padding or an epsilon, which no weight records.",
        tuple(keys),
        Fix("Export anyway", (), "review", "needs training"),
        topic=Topic.KEYS,
        doubts_target=True,
        is_caveat=True,
    )


def _layer(row: dict[str, Any]) -> LayerDifference:
    layer = LayerDifference(row["name"], tuple(row["keys"]), row["difference"], "unknown")
    if row["is_new"]:
        return replace(layer, state="new")
    if row["is_covered"]:  # The final outputs are the judge.
        return replace(layer, state="same")
    if row["difference"] is None:
        return layer
    return replace(layer, state="different" if row["differs"] else "same")


def _fix(answer: dict[str, Any]) -> Fix | None:
    if not answer["found"]:
        return None
    edits = []
    layers: dict[str, list[str]] = {}
    for change in answer["found"]:
        layers.setdefault(change["what"], []).extend(change["layers"])
        for step in change["steps"]:
            edits.append(EDITS[step.pop("op")](**step))
    evidence = [f"{line}: {what}" for what, names in layers.items() for line in summarise(dict.fromkeys(names))]
    return Fix("Convert as the run showed", tuple(edits), "review", evidence=tuple(evidence))
