"""Scores a checkpoint on the user's data, which shows whether a repair or an average still works."""

import math
import re
import tempfile
import zipfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ...base.findings import BadRequest, Finding, Refusal
from ...base.frozen import frozen
from ...base.outcomes import outcome_of
from ...base.progress import report
from ...base.wording import counted, short_list
from ...checks.context import Options
from ...core.architecture import Architecture
from ...export.destination import Destination
from ...probe.client import Probe
from ...probe.runner import ProbeFailed
from ..meanings import labels_of
from ..repair.single import repair
from ..revision import Input, Revision
from .image_folder import ImageFolder, list_images, outputs_by_name, preprocessor_config
from .provenance import describe_weights, made_up_values

CODES = {
    "evaluation-failed": "The model could not be run on the data. The message has its own error.",
    "unscaled-input": "Bytes from 0 to 255 reached the model unscaled, which few models are trained on.",
    "assumed-preprocessing": "Nothing states how the model's images are prepared, so they were only scaled to 0–1.",
    "class-order": "It is not certain which output of the model belongs to which subfolder of images. It stops the "
    "evaluation where the order would be a guess.",
    "unreadable-images": "Some images could not be decoded or have no class. More than one in a hundred stop the "
    "evaluation.",
}
ACCEPTABLE = ("class-order", "unreadable-images", "untrained-weights")  # Accepting one turns it into a warning.
IMAGENET = (0.485, 0.456, 0.406, 0.229, 0.224, 0.225)
LARGEST_SIDE = 4096
FEWEST_WORDS = 32
MOST_SKIPPED = 0.01  # If a larger share of the images is left out, the score is not that of the data.
_WORDNET_ID = re.compile(r"n\d{8}")


@frozen()
class Data:
    path: Path  # This is an .npz, or a folder with a subfolder of images for each class.
    normalize: Sequence[float] | None = None  # The means come first, then as many standard deviations.
    batch_size: int = 128
    image_size: tuple[int, int] | None = None

    @cached_property
    def images(self) -> ImageFolder | None:
        return list_images(self.path) if self.path.is_dir() else None


@frozen()
class Score:
    accuracy: float
    loss: float | None
    samples: int
    preprocessing: str  # This says in words what the model was fed.
    classes: list[dict[str, Any]]  # Each subfolder of images has its name, output, samples and correct.
    weights: str  # This says in words which weights were scored.
    findings: list[Finding]  # These warn that the score may mislead.
    is_input_guessed: bool  # Nothing says how the model's input is to be prepared.

    def to_json(self) -> dict[str, Any]:
        names = ("accuracy", "loss", "samples", "preprocessing", "classes", "weights")
        return {name: getattr(self, name) for name in names}


def parse_normalization(text: str) -> tuple[float, ...]:
    """Reads MEAN,STD, or a mean for each channel and then a deviation for each, or the word imagenet."""
    if text.strip().lower() == "imagenet":
        return IMAGENET
    try:
        numbers = tuple(float(word) for word in re.findall(r"[^\s,;()\[\]]+", text))
    except ValueError:
        numbers = ()
    deviations = numbers[len(numbers) // 2 :]
    if len(numbers) not in (2, 6, 8) or not all(map(math.isfinite, numbers)) or min(deviations) <= 0:
        detail = "Give two numbers, as in 0.1307,0.3081; or three means and three deviations; or imagenet."
        raise BadRequest.of("bad-request", f"{text} is not MEAN,STD", detail)
    return numbers


def parse_image_size(text: str) -> tuple[int, int]:
    """Reads a side such as 224, or a height and a width such as 32x128."""
    match = re.fullmatch(r"\s*(\d{1,5})\s*(?:[x×,]\s*(\d{1,5})\s*)?", text)
    size = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if min(size) < 1 or max(size) > LARGEST_SIDE:
        detail = f"Give a side such as 224, or a height and a width such as 32x128, of at most {LARGEST_SIDE}."
        raise BadRequest.of("bad-request", f"{text} is not an image size", detail)
    return size


def is_classifier(model: Architecture) -> bool:
    """Says whether an accuracy can be measured. A language model has an output for each of its words instead."""
    if not model.build:
        return False
    if model.build["library"] in ("transformers", "diffusers"):
        return str(model.build["name"]).endswith("Classification")
    matrices = [slot for slot in model.slots.values() if slot.shape and len(slot.shape) == 2]
    words = {
        slot.shape[0] for slot in matrices if slot.shape and slot.layer == "Embedding" and slot.shape[0] > FEWEST_WORDS
    }
    return not any(slot.shape and slot.shape[0] in words for slot in matrices[-1:])


def evaluate_all(
    inputs: Sequence[Input], data: Data, options: Options, probe: Probe
) -> Iterator[tuple[Path, Score | Refusal]]:
    def score(given: Input) -> Score:
        return evaluate(given.open(), data, options, probe)

    for given in inputs:
        yield given.path, outcome_of(partial(score, given))


def evaluate(revision: Revision, data: Data, options: Options, probe: Probe) -> Score:
    """Refuses where the score would mean nothing. Each such reason can be accepted, but only by its own code."""
    source = revision.source
    target = revision.target
    if not source.is_readable:
        raise Refusal(source.findings)
    if not target:
        raise Refusal.of("bad-target", "The model is not known", "Choose the model that these weights are for.")
    request = _data_request(revision, data)
    if not target.build:
        detail = "It only lists keys. Give the model's code, or its name in a library."
        raise BadRequest.of("bad-target", f"{target.name} cannot be run", detail)
    findings: list[Finding] = []
    if data.images:
        request["outputs"], findings = _stated_outputs(data.images.classes, labels_of(source))
        request["may_guess_order"] = "class-order" in options.accept
        _require_accepted(findings, options.accept)
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, f"weights{target.framework.suffix}")
        repaired = repair(revision, replace(options, weights_only=True), Destination(weights, verify=False), probe)
        findings += made_up_values(repaired.fixed)
        _require_accepted(findings, options.accept)
        label = f"Evaluating {source.path.name}"
        report(label)
        try:
            result = probe.run("evaluating", {"target": target.build, "weights": str(weights), **request}, label=label)
        except ProbeFailed as failure:
            detail = "Reading images needs Pillow in the model's Python." if failure.absent == "PIL" else f"{failure}."
            raise Refusal.of("evaluation-failed", f"{target.name} could not be run on this data", detail) from failure
    if "unplaced" in result:
        _require_accepted([_unplaced(result["unplaced"])], ())
    doubts = result.pop("doubts")
    skipped = [*doubts.get("unreadable", ()), *(data.images.unlabelled if data.images else ())]
    if skipped:
        findings.append(_skipped(skipped, result["samples"]))
        if len(skipped) > MOST_SKIPPED * (len(skipped) + result["samples"]):
            _require_accepted(findings, options.accept)
    findings += _warnings(doubts, result["classes"])
    is_guessed = bool(doubts.get("assumed") or doubts.get("unscaled"))
    if is_guessed:
        result["preprocessing"] = f"A guess: {result['preprocessing']}"
    if not math.isfinite(result["loss"]):
        result["loss"] = None
    scored = describe_weights(revision, repaired.applied, repaired.edits)
    return Score(**result, weights=scored, findings=findings, is_input_guessed=is_guessed)


def _require_accepted(findings: Sequence[Finding], accept: Collection[str]) -> None:
    errors = [
        replace(finding, severity="error", hint=f"To get a score all the same, pass --accept {finding.code}.")
        for finding in findings
        if finding.code not in accept
    ]
    if errors:
        raise Refusal(errors)


def _stated_outputs(classes: list[str], labels: dict[int, str]) -> tuple[list[int] | None, list[Finding]]:
    """Returns the output of each subfolder if the model's labels tell it, and a warning if they contradict it."""
    outputs = outputs_by_name(classes, labels)
    if len(set(outputs.values())) == len(classes):
        return [outputs[name] for name in classes], []
    # ImageNet's folders are named by WordNet ids, whose sorted order is that of every published model.
    if not labels or all(name.isdecimal() or _WORDNET_ID.fullmatch(name) for name in classes):
        return None, []
    unknown = [name for name in classes if name not in outputs] or classes
    return None, [_unplaced(f"The model's labels are {short_list(labels.values())}; none is {unknown[0]} alone.")]


def _unplaced(reason: str) -> Finding:
    detail = f"{reason} Name each subfolder as the model names its class, or by the number of its output."
    return Finding("class-order", "warning", "Nothing says which output belongs to which subfolder", detail)


def _skipped(files: list[str], scored: int) -> Finding:
    names = short_list(["/".join(Path(file).parts[-2:]) for file in files])
    title = f"{len(files):,} of {counted(len(files) + scored, 'image')} cannot be scored"
    detail = f"{names}. They could not be decoded, or lie in no class's subfolder. A score leaves them out."
    return Finding("unreadable-images", "warning", title, detail)


def _data_request(revision: Revision, data: Data) -> dict[str, Any]:
    numbers = list(data.normalize or ())
    half = len(numbers) // 2
    request: dict[str, Any] = {"mean": numbers[:half], "std": numbers[half:], "batch_size": data.batch_size}
    if not data.images:
        if not zipfile.is_zipfile(data.path):
            title = f"{data.path} is neither an .npz file nor a folder of images"
            raise BadRequest.of("bad-request", title, "Save arrays with numpy.savez(x=…, y=…).")
        if data.image_size:
            raise BadRequest.of("bad-request", "Arrays are not resized", "An image size is for a folder of images.")
        return request | {"data": str(data.path.absolute())}
    source = revision.source
    config = dict(source.config or {})
    return request | {
        "files": data.images.files,
        "classes": data.images.classes,
        "image_size": data.image_size,
        "preprocessor": preprocessor_config(source),
        "pretrained_cfg": config.get("pretrained_cfg"),
    }


def _warnings(doubts: dict[str, Any], classes: list[dict[str, Any]]) -> Iterator[Finding]:
    if largest := doubts.get("unscaled"):
        yield Finding(
            "unscaled-input",
            "warning",
            "Bytes were fed to the model unscaled",
            f"Its input reached {largest:.4g}, and most models are trained on values near 0 to 1. "
            "A mean of 0 and a deviation of 255 scale them; state other figures from 0 to 255 too.",
            hint="Pass them with --normalize 0,255",
        )
    if doubts.get("assumed"):
        yield Finding(
            "assumed-preprocessing",
            "warning",
            "Nothing says how this model's images are prepared",
            "They were scaled to 0–1 and not normalized. If training normalized them, give its mean and deviation.",
            hint="Use --normalize MEAN,STD and --image-size N.",
        )
    if reason := doubts.get("class_order"):
        order = short_list([f"{one['name']} = {one['output']}" for one in classes], 4)
        detail = f"{reason} They were taken as {order}."
        yield Finding("class-order", "warning", "The classes may be in another order", detail)
