"""Loads a checkpoint into its model and runs it, to notice weights that load and are wrong."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...base.findings import BadRequest, Finding, Refusal, Topic
from ...base.progress import report
from ...base.wording import counted, figure, short_list
from ...checks.context import Options
from ...checks.diagnosis import diagnose, edits_of
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...edits.base import apply_edits
from ...probe.client import Probe
from ...probe.handover import memory_shortfall, parse_input, write_arrays
from ...probe.runner import ProbeFailed
from ...targets.resolving import resolve
from ..convert.compare_models import GIVE_AN_INPUT
from ..convert.source_model import float_tensors, known_source
from ..fixing.fixes import Repair, apply_fixes
from ..fixing.run_results import FLOAT16_MAX, LayerOutput, RunResult
from ..own_target import with_own_target
from ..pickled_model import with_pickled_target
from ..revision import Revision
from .provenance import describe_weights, made_up_values

CODES = {
    "run-failed": "The model could not be run: it raised, no input fits it, or it would not fit in free memory.",
    "statistics-mismatch": "A norm layer's stored statistics do not fit what it sees, as when the layers before it "
    "have the wrong weights. `keys` are in the order of the run.",
    "implausible-outputs": "The outputs hold NaN or do not depend on the input, or a language model predicts plain "
    "English little better than chance.",
    "activation-overflow": "A layer's output would not fit float16. `keys` starts with the first such layer.",
}
# Late layers of sound models fall to 0.3, since generated images are not quite photographs.
LOWEST_FIT = 0.22
LEAST_SHIFT = 0.3
LARGE_SHIFT = 0.7
SPARE_KEYS = 3  # published models often lack a pooler or a mask token
HIGHEST_LOSS = 0.7  # of the loss of a uniform guess


def run_model(revision: Revision, options: Options, probe: Probe) -> RunResult:
    if not revision.source.is_readable:
        raise Refusal(revision.source.findings)
    given = parse_input(revision.model_input)
    model = _model(revision, probe)
    loadable, refusal = _loadable(revision.replay(), model, options)
    checkpoint = loadable.fixed
    if why := memory_shortfall(checkpoint.parameter_count):
        raise _failed(model, why)
    path = revision.source.path.absolute()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        request = {
            "target": model.build,
            "weights": write_arrays(float_tensors(checkpoint), Path(folder, "weights")),
            "may_lack": 0 if refusal else SPARE_KEYS,
            "input": given,
            "folder": str(path if path.is_dir() else path.parent),
        }
        label = f"Running {model.name}"
        report(label)
        try:
            answer = probe.run("running", request, 5 * probe.timeout + checkpoint.parameter_count / 1e6, label)
        except ProbeFailed as failure:
            raise _failed(model, str(failure)) from failure
    if "missing" in answer:
        raise refusal or _failed(model, f"The file has no plain tensor for {short_list(answer['missing'])}")
    if "cannot" in answer:
        raise _failed(model, answer["cannot"], GIVE_AN_INPUT if answer["needs_input"] else "")
    layers = tuple(LayerOutput(**row | {"shape": tuple(row["shape"])}) for row in answer["layers"])
    language = answer["language"] or {}
    findings = (*made_up_values(checkpoint), *_implausible(answer, layers), *_overflow(layers), *_statistics(layers))
    not_checked = tuple(_not_checked(answer))
    weights = describe_weights(revision, loadable.applied, loadable.edits)
    return RunResult(
        model.name,
        answer["input"],
        layers,
        findings,
        language.get("loss"),
        language.get("chance"),
        not_checked,
        weights,
    )


def _model(revision: Revision, probe: Probe) -> Architecture:
    model = with_own_target(with_pickled_target(revision, probe, must_run=True), probe).target
    if not model and (request := known_source(revision)):
        model = resolve(request, probe, revision.source)
    if not model:
        raise BadRequest.of("bad-target", "The model to run is not known", hint="Name it with --arch.")
    if not model.build:
        raise BadRequest.of("bad-target", f"{model.name} cannot be run", "It only lists keys. Give the model's code.")
    return model


def _loadable(checkpoint: Checkpoint, model: Architecture, options: Options) -> tuple[Repair, Refusal | None]:
    """Applies the fixes. Transformers may load keys that we refuse, so that refusal waits until it has failed too."""
    options = replace(options, weights_only=True)
    try:
        return apply_fixes(checkpoint, model, options), None
    except Refusal as refusal:
        diagnosis = diagnose(checkpoint, model, options)
        is_about_keys = all(finding.topic is Topic.KEYS for finding in diagnosis.blocking)
        if not model.build or model.build["library"] != "transformers" or not is_about_keys:
            raise
        edits = tuple(edits_of(diagnosis.safe))
        return Repair(diagnosis, diagnosis.safe, apply_edits(checkpoint, edits), edits=edits), refusal


def _failed(model: Architecture, why: str, hint: str = "") -> Refusal:
    detail = f"{why[:1].upper()}{why[1:].rstrip('.')}."
    return Refusal.of("run-failed", f"{model.name} could not be run", detail, hint=hint)


def _warning(code: str, title: str, detail: str, layers: list[LayerOutput]) -> Finding:
    return Finding(code, "warning", title, detail, tuple(dict.fromkeys(layer.name for layer in layers)))


def _implausible(answer: dict[str, Any], layers: tuple[LayerOutput, ...]) -> Iterator[Finding]:
    code = "implausible-outputs"
    language = answer["language"] or {}
    if not answer["is_finite"]:
        broken = [layer for layer in layers if layer.nan] or [layer for layer in layers if layer.inf]
        detail = f"{broken[0].name} is the first layer to give one. Look at its weights." if broken else ""
        yield _warning(code, "The outputs hold NaN or infinity", detail, broken)
    elif answer["is_constant"]:
        flat = [layer for layer in layers if layer.std == 0]
        detail = f"{flat[0].name} is the first layer to give one value throughout." if flat else ""
        yield _warning(code, "The outputs are the same for every input", detail, flat)
    elif language.get("loss") and language["loss"] > HIGHEST_LOSS * language["chance"]:
        detail = (
            f"Its loss on a paragraph of plain English is {language['loss']:.1f}, where a blind guess has "
            f"{language['chance']:.1f} and a sound model about 3. Some weights may be transposed, swapped or "
            "untrained, or the tokenizer may be another model's. Ignore this if it was not trained on English."
        )
        yield _warning(code, "The language model predicts English little better than chance", detail, [])


def _overflow(layers: tuple[LayerOutput, ...]) -> Iterator[Finding]:
    if large := [layer for layer in layers if layer.largest > FLOAT16_MAX]:
        detail = (
            f"{large[0].name} is the first, with {figure(large[0].largest)}; float16 ends at {FLOAT16_MAX:,.0f}. "
            "Run it in bfloat16 or float32."
        )
        yield _warning("activation-overflow", f"{counted(len(large), 'layer')} would overflow float16", detail, large)


def _is_misfit(layer: LayerOutput) -> bool:
    if layer.statistics_fit is None or layer.statistics_shift is None:
        return False
    if layer.statistics_fit < LOWEST_FIT:
        return layer.statistics_shift > LEAST_SHIFT
    by_chance = 3 / math.sqrt(layer.shape[1])  # few channels can correlate that well with the wrong weights
    return layer.statistics_fit < by_chance and layer.statistics_shift > LARGE_SHIFT


def _statistics(layers: tuple[LayerOutput, ...]) -> Iterator[Finding]:
    if unfit := [layer for layer in layers if _is_misfit(layer)]:
        title = f"The stored statistics of {counted(len(unfit), 'norm layer')} do not fit what the run gave"
        detail = (
            f"{unfit[0].name} is the first: its stored means correlate at {unfit[0].statistics_fit:.2f} with those "
            "that it saw. The layer before it may have another layer's weights. If the model is not for "
            "photographs, run it on an input of its own kind."
        )
        yield _warning("statistics-mismatch", title, detail, unfit)


def _not_checked(answer: dict[str, Any]) -> Iterator[str]:
    if answer["made_up"]:
        yield f"The file lacks {short_list(answer['made_up'])}, so the model ran with its initial values there."
    if answer["has_statistics"] and not answer["is_natural"]:
        yield "Stored statistics were not checked: that needs an image, or an input of the model's own kind."
    if why := (answer["language"] or {}).get("why_not"):
        yield f"The loss on text was not measured: {why}."
