"""Runs and scores models for the API."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ...engine.tasks.request import Request
from ...engine.tasks.run import evaluate as evaluating
from ...engine.tasks.run.run_model import run_model
from ...engine.tasks.settle import settle_all
from ...engine.tasks.validation import as_path, require_count
from .arguments import PathLike, path_of, probe_for
from .results import Finding, as_errors, public_findings


@dataclass(frozen=True)
class Evaluation:
    """`preprocessing` says what the model was fed; `findings` are warnings that the score may mislead."""

    accuracy: float
    loss: float | None
    samples: int
    preprocessing: str
    findings: tuple[Finding, ...]
    weights: str = ""  # This says which weights were scored, and after which fixes.


@dataclass(frozen=True)
class Run:
    """`layers` has each layer's output statistics, under the names that `run --json` gives them."""

    findings: tuple[Finding, ...]
    layers: tuple[Mapping[str, Any], ...]
    input: str
    loss: float | None  # a language model's, on plain English
    not_checked: tuple[str, ...]
    weights: str = ""  # This says which weights were run, and after which fixes.


def evaluate(
    path: PathLike,
    data: PathLike,
    arch: PathLike | None = None,
    *,
    arch_args: Mapping[str, Any] | None = None,
    arch_config: PathLike | None = None,
    accept: Iterable[str] = (),
    weights: str | None = None,
    normalize: str | Sequence[Any] | None = None,
    image_size: int | tuple[int, int] | None = None,
    batch_size: int = 128,
    python: PathLike | None = None,
) -> Evaluation:
    """Scores a classifier on a folder with one subfolder of images for each class, or on an .npz with x and y.

    `normalize` is (mean, std), each a number or one for each channel, or "imagenet".
    """
    with as_errors():
        require_count(batch_size, "The batch size")
        numbers, size = _preparation(normalize, image_size)
        request = Request.of(
            probe_for(python), arch=arch, arch_args=arch_args, arch_config=arch_config, accept=accept, weights=weights
        )
        given = evaluating.Data(as_path(data), numbers, batch_size, size)
        score = evaluating.evaluate(request.open(path_of(path)), given, request.options, request.probe)
    return Evaluation(
        score.accuracy, score.loss, score.samples, score.preprocessing, public_findings(score.findings), score.weights
    )


def run(
    path: PathLike,
    arch: PathLike | None = None,
    *,
    arch_args: Mapping[str, Any] | None = None,
    arch_config: PathLike | None = None,
    input: PathLike | None = None,
    accept: Iterable[str] = (),
    weights: str | None = None,
    python: PathLike | None = None,
) -> Run:
    """Loads the weights into the model and runs it. `input` is a shape such as "2x6", or an .npz file."""
    with as_errors():
        request = Request.of(
            probe_for(python),
            arch=arch,
            arch_args=arch_args,
            arch_config=arch_config,
            input=input,
            accept=accept,
            weights=weights,
        )
        result = run_model(request.open(path_of(path)), request.options, request.probe)
    layers = tuple(asdict(layer) for layer in result.layers)
    return Run(public_findings(result.findings), layers, result.input, result.loss, result.not_checked, result.weights)


def settle(
    path: PathLike,
    arch: PathLike,
    *,
    data: PathLike | None = None,
    arch_args: Mapping[str, Any] | None = None,
    arch_config: PathLike | None = None,
    accept: Iterable[str] = (),
    weights: str | None = None,
    normalize: str | Sequence[Any] | None = None,
    image_size: int | tuple[int, int] | None = None,
    python: PathLike | None = None,
) -> list[dict[str, Any]]:
    """Tests each value of each guessed setting, and returns its `name`, `best` value, `summary` and `trials`.

    `data` is as for `evaluate`. Without it, a language model's loss or BatchNorm's stored statistics decide.
    `best` is None where no value clearly wins.
    """
    with as_errors():
        numbers, size = _preparation(normalize, image_size)
        request = Request.of(
            probe_for(python), arch=arch, arch_args=arch_args, arch_config=arch_config, accept=accept, weights=weights
        )
        given = None if data is None else evaluating.Data(as_path(data), numbers, image_size=size)
        settlements = settle_all(request.open(path_of(path)), given, request.probe, request.options)
    return [settlement.to_json() for settlement in settlements]


def _preparation(normalize: object, image_size: object) -> tuple[Any, Any]:
    """Returns the normalization and the image size, parsed as the command line parses them."""
    numbers = None if normalize is None else evaluating.parse_normalization(str(normalize))
    size = None if image_size is None else evaluating.parse_image_size(str(image_size).strip("()[]"))
    return numbers, size
