"""The Python API, exported by `checkpoint_doctor`. Its types are its own, so that the engine's can change."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ..engine.base import findings
from ..engine.base.outcomes import unusable_path
from ..engine.base.paths import extended
from ..engine.base.wording import printable, short_list
from ..engine.checks import diagnosis
from ..engine.checks.context import Options
from ..engine.edits.cast import FLOATS
from ..engine.export.destination import Destination, names_a_folder
from ..engine.formats.opening import open_checkpoint
from ..engine.probe import live
from ..engine.probe.client import Probe
from ..engine.targets.resolving import TargetRequest
from ..engine.tasks.examine import examine
from ..engine.tasks.fixing.fixes import Repair
from ..engine.tasks.inspect.values import look_up
from ..engine.tasks.load import weights as loading
from ..engine.tasks.pipeline import Pipeline
from ..engine.tasks.repair.pipeline import repair_input
from ..engine.tasks.request import Request, everyday_edits, parse_size
from ..engine.tasks.run import evaluate as evaluating
from ..engine.tasks.run.run_model import run_model

PathLike = str | os.PathLike[str]
log = logging.getLogger("checkpoint_doctor")


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, or worth knowing. `fix` says what kind of fix it has, if any."""

    code: str
    severity: Literal["error", "warning", "info"]
    message: str
    keys: tuple[str, ...]
    fix: Literal["safe", "review"] | None


@dataclass(frozen=True)
class Report:
    """The findings describe the file as it was given; `applied` has the codes of those that were fixed."""

    findings: tuple[Finding, ...]
    ok: bool
    applied: tuple[str, ...] = ()
    untrained: Mapping[str, str] = field(default_factory=dict)
    candidates: tuple[Mapping[str, Any], ...] = ()
    files: tuple[Path, ...] = ()
    proof: str | None = None
    left_out: Mapping[str, str] = field(default_factory=dict)  # the reason, for each tensor or file
    proof_checks: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [f"{'fixed' if f.code in self.applied else f.severity}: {f.message}" for f in self.findings]
        lines += [f"untrained: {name} ({what})" for name, what in self.untrained.items()]
        if self.left_out:
            lines.append(f"left out: {short_list(self.left_out, 6)}")
        return "\n".join(map(printable, [*lines, *filter(None, [self.proof])])) or "No problems found"


@dataclass(frozen=True)
class Evaluation:
    """`preprocessing` says what the model was fed; `findings` are warnings that the score may mislead."""

    accuracy: float
    loss: float | None
    samples: int
    preprocessing: str
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Run:
    """`layers` has each layer's output statistics, under the names that `run --json` gives them."""

    findings: tuple[Finding, ...]
    layers: tuple[Mapping[str, Any], ...]
    input: str
    loss: float | None  # a language model's, on plain English
    not_checked: tuple[str, ...]


class CheckpointError(Exception):
    """The work could not be done; `report.findings` says why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        errors = [finding for finding in self.report.findings if finding.severity == "error" and finding.fix != "safe"]
        hint = ' To apply its fix, pass accept=["{}"].'
        return "\n".join(printable(f.message + (hint.format(f.code) if f.fix else "")) for f in errors)


def diagnose(
    path: PathLike,
    arch: PathLike | None = None,
    *,
    arch_args: Mapping[str, Any] | None = None,
    arch_config: PathLike | None = None,
    deep: bool = False,
    python: PathLike | None = None,
    strength: float | None = None,
    lora_alpha: float | None = None,
) -> Report:
    """Says what is wrong with a checkpoint. A bad file gives findings; only a bad path or target raises."""
    with _as_errors():
        request = _request(
            arch, arch_args, arch_config, python, Options(deep=deep, strength=strength, lora_alpha=lora_alpha)
        )
        examined = examine(request, extended(Path(path)))
    if isinstance(examined, Pipeline):
        return Report(_public(examined.findings), not findings.errors_in(examined.findings))
    return _diagnosed(examined.diagnosis)


def repair(
    path: PathLike,
    out: PathLike,
    arch: PathLike | None = None,
    *,
    arch_args: Mapping[str, Any] | None = None,
    arch_config: PathLike | None = None,
    accept: Iterable[str] = (),
    weights: str | None = None,
    weights_only: bool = False,
    keep_objects: bool = False,
    keep_tied: Iterable[str] = (),
    extend_positions: int | None = None,
    new_positions: Literal["random", "copy", "interpolate"] = "random",
    to: str | None = None,
    dtype: str | None = None,
    shard_size: int | str | None = None,
    recipe: PathLike | None = None,
    save_recipe: PathLike | None = None,
    deep: bool = False,
    dry_run: bool = False,
    force: bool = False,
    verify: bool = True,
    python: PathLike | None = None,
    keep: Iterable[str] = (),
    drop: Iterable[str] = (),
    rename: Mapping[str, str] | None = None,
    metadata: Mapping[str, str] | None = None,
    strength: float | None = None,
    lora_alpha: float | None = None,
    recipe_inputs: Mapping[str, PathLike] | None = None,
    source_arch: PathLike | None = None,
    source_arch_args: Mapping[str, Any] | None = None,
    input: PathLike | None = None,
) -> Report:
    """Does what `checkpoint-doctor fix` does. If errors remain, raises CheckpointError and writes nothing."""
    with _as_errors():
        if dtype is not None and dtype not in FLOATS:
            raise findings.BadRequest.of("bad-request", f"dtype must be one of {', '.join(FLOATS)}")
        options = Options(
            deep=deep,
            accept=_names(accept),
            weights_only=weights_only,
            keep_objects=keep_objects,
            keep_tied=_names(keep_tied),
            extend_positions=extend_positions,
            new_positions=new_positions,
            dtype=dtype,
            strength=strength,
            lora_alpha=lora_alpha,
        )
        request = _request(arch, arch_args, arch_config, python, options)
        request.weights = weights
        request.recipe = _path(recipe)
        request.edits = everyday_edits(_names(keep), _names(drop), (rename or {}).items(), metadata or {})
        request.recipe_inputs = {name: Path(place) for name, place in (recipe_inputs or {}).items()}
        if source_arch is not None:
            request.source_model = TargetRequest(os.fspath(source_arch), source_arch_args or {})
        request.model_input = None if input is None else os.fspath(input)
        size = None if shard_size is None else parse_size(str(shard_size))
        where = Destination(extended(Path(out)), to, size, force, verify, request.files, names_a_folder(out))
        (given,) = request.inputs([extended(Path(path))])
        return _repaired(repair_input(given, options, where, request.probe, _path(save_recipe), dry_run))


def load_into(
    model: Any,
    path: PathLike,
    accept: Iterable[str] = (),
    *,
    weights: str | None = None,
    keep_tied: Iterable[str] = (),
    strength: float | None = None,
    lora_alpha: float | None = None,
) -> Report:
    """Repairs a checkpoint in memory against a live nn.Module or MindSpore Cell, and loads it.

    If errors remain, raises CheckpointError and leaves the model untouched. `accept` names the findings
    whose review fixes may be applied; the report lists the tensors that those leave untrained.
    """
    with _as_errors():
        revision = Request(weights=weights).open(extended(Path(path)))
        options = Options(accept=_names(accept), keep_tied=_names(keep_tied), strength=strength, lora_alpha=lora_alpha)
        result = loading.load_into(model, revision, options)
    report = _repaired(result)
    if live.is_first_rank():
        log.log(logging.WARNING if report.untrained else logging.INFO, "Loaded %s\n%s", path, report)
    return report


def values(path: PathLike, key: str, slice: str = "") -> Any:
    """A NumPy array of a tensor's values. Only the slice, such as "1, 0:2, -2:", is read."""
    with _as_errors():
        return look_up(open_checkpoint(Path(path)), key, slice).values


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
    with _as_errors():
        if batch_size < 1:
            raise findings.BadRequest.of("bad-request", "batch_size must be at least 1")
        numbers = None if normalize is None else evaluating.parse_normalization(str(normalize))
        size = None if image_size is None else evaluating.parse_image_size(str(image_size).strip("()[]"))
        request = _request(arch, arch_args, arch_config, python, Options(accept=_names(accept)))
        request.weights = weights
        given = evaluating.Data(Path(data), numbers, batch_size, size)
        score = evaluating.evaluate(request.open(Path(path)), given, request.options, request.probe)
    return Evaluation(score.accuracy, score.loss, score.samples, score.preprocessing, _public(score.findings))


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
    with _as_errors():
        request = _request(arch, arch_args, arch_config, python, Options(accept=_names(accept)))
        request.weights = weights
        request.model_input = None if input is None else os.fspath(input)
        result = run_model(request.open(extended(Path(path))), request.options, request.probe)
    layers = tuple(asdict(layer) for layer in result.layers)
    return Run(_public(result.findings), layers, result.input, result.loss, result.not_checked)


@contextmanager
def _as_errors() -> Iterator[None]:
    try:
        yield
    except findings.Refusal as refusal:
        raise CheckpointError(Report(_public(refusal.findings), ok=False)) from None
    except OSError as error:
        raise CheckpointError(Report(_public(unusable_path(error).findings), ok=False)) from error


def _request(arch: Any, args: Any, config: Any, python: Any, options: Options) -> Request:
    target = None if arch is None else TargetRequest(os.fspath(arch), args or {}, _path(config))
    return Request(target, options, Probe(python and os.fspath(python)))


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _public(found: Iterable[findings.Finding]) -> tuple[Finding, ...]:
    return tuple(Finding(f.code, f.severity, f.message, f.keys, f.fix.safety if f.fix else None) for f in found)


def _diagnosed(result: diagnosis.Diagnosis) -> Report:
    return Report(_public(result.findings), not result.errors, candidates=tuple(c.to_json() for c in result.candidates))


def _repaired(result: Repair) -> Report:
    return replace(
        _diagnosed(result.diagnosis),
        ok=True,
        applied=tuple(finding.code for finding in result.applied),
        untrained=result.fixed.untrained,
        files=tuple(result.export.files) if result.export else (),
        proof=result.export.proof.text if result.export else None,
        left_out=dict(result.left_out),
        proof_checks=result.export.proof.checks if result.export else (),
    )
