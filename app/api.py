"""Defines the Python API of `checkpoint_doctor`. It has types of its own, so that the engine's can change."""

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
from ..engine.formats.opening import open_checkpoint
from ..engine.probe import live
from ..engine.probe.client import Probe
from ..engine.tasks.checkpoint_paths import checkpoints_in
from ..engine.tasks.examine import examine
from ..engine.tasks.fixing.fixes import Repair
from ..engine.tasks.inspect.blocks import sum_up
from ..engine.tasks.inspect.diff import Outcome, compare
from ..engine.tasks.inspect.values import look_up
from ..engine.tasks.load import weights as loading
from ..engine.tasks.overview.overview import overview_of
from ..engine.tasks.pipeline import Pipeline
from ..engine.tasks.plan import plan_for
from ..engine.tasks.repair.carrying_out import carry_out
from ..engine.tasks.repair.destinations import destination_for
from ..engine.tasks.request import Request
from ..engine.tasks.run import evaluate as evaluating
from ..engine.tasks.run.run_model import run_model
from ..engine.tasks.settle import settle_all
from ..engine.tasks.training.checking import check_save
from ..engine.tasks.training.review import review
from ..engine.tasks.validation import as_path, as_text, require_count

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


@dataclass(frozen=True)
class TrainingRun:
    """Judges the saves of one run together. `copies` leads from each copy to the save that has the same weights."""

    summary: str
    saves: Mapping[Path, str]  # This gives the state of each save, such as "Good" or "Holds NaN", earliest first.
    metric: str | None
    best: Path | None
    last_good: Path | None
    resume_from: Path | None  # This is the last good save that has its optimizer's state.
    first_broken: Path | None
    copies: Mapping[Path, Path]


@dataclass(frozen=True)
class Diff:
    """`blocks` and `changed` give the norm of each difference, divided by the norm in the first file."""

    summary: str
    blocks: Mapping[str, float | None]
    changed: Mapping[str, float | None]
    added: tuple[str, ...]
    removed: tuple[str, ...]
    reshaped: tuple[str, ...]
    unreadable: tuple[str, ...]
    findings: tuple[Finding, ...]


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
    quick: bool = False,
) -> Report:
    """Says what is wrong with a checkpoint. A bad file gives findings; only a bad path or target raises."""
    with _as_errors():
        request = Request.of(
            _probe(python),
            arch=arch,
            arch_args=arch_args,
            arch_config=arch_config,
            quick=quick,
            deep=deep,
            strength=strength,
            lora_alpha=lora_alpha,
        )
        examined = examine(request, _path(path))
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
    quick: bool = False,
    nest: str | None = None,
) -> Report:
    """Repairs the checkpoint at `path`, writes it to `out`, and has the real framework load the result.

    Each keyword does what the option of `checkpoint-doctor fix` with the same name does:

    - The model: `arch` names it, as in "timm:resnet50", "model.py:Net" or a folder of code. `arch_args` and
      `arch_config` say how to build it, and `python` is the interpreter that has its libraries.
    - The fixes: safe ones are always applied. `accept` names the findings whose review fixes may be applied too.
    - The content: `weights`, `weights_only`, `keep`, `drop`, `rename`, `dtype` and `recipe` choose and change it.
    - The output: `to`, `nest`, `shard_size` and `metadata` shape it, and `force` lets it replace a file that exists.
    - The proof: `source_arch` is the model that the weights are from, to be run beside the target on `input`.

    Returns a report of what was found, applied, left out and proved. If errors remain, it raises CheckpointError
    and writes nothing. For example:

        report = repair("last.pt", "model.safetensors", "torchvision:resnet50", arch_args={"num_classes": 10})
    """
    with _as_errors():
        request = Request.of(
            _probe(python),
            arch=arch,
            arch_args=arch_args,
            arch_config=arch_config,
            source_arch=source_arch,
            source_arch_args=source_arch_args,
            input=input,
            weights=weights,
            recipe=recipe,
            recipe_inputs=recipe_inputs,
            keep=keep,
            drop=drop,
            rename=rename,
            metadata=metadata,
            quick=quick,
            deep=deep,
            accept=accept,
            weights_only=weights_only,
            keep_objects=keep_objects,
            keep_tied=keep_tied,
            extend_positions=extend_positions,
            new_positions=new_positions,
            dtype=dtype,
            strength=strength,
            lora_alpha=lora_alpha,
        )
        where = destination_for(request, out, to=to, shard_size=shard_size, force=force, verify=verify, nest=nest)
        recipe_path = None if save_recipe is None else as_path(save_recipe)
        plan = plan_for(request.input(_path(path)), request.options, request.probe)
        return _repaired(carry_out(plan, where, save_recipe=recipe_path, dry_run=dry_run))


def load_into(
    model: Any,
    path: PathLike,
    accept: Iterable[str] = (),
    *,
    weights: str | None = None,
    keep_tied: Iterable[str] = (),
    strength: float | None = None,
    lora_alpha: float | None = None,
    quick: bool = False,
) -> Report:
    """Repairs a checkpoint in memory against a live nn.Module or MindSpore Cell, and loads it.

    If errors remain, raises CheckpointError and leaves the model untouched. `accept` names the findings
    whose review fixes may be applied; the report lists the tensors that those leave untrained.
    """
    with _as_errors():
        request = Request.of(
            Probe(),
            weights=weights,
            accept=accept,
            keep_tied=keep_tied,
            strength=strength,
            lora_alpha=lora_alpha,
            quick=quick,
        )
        result = loading.load_into(model, request.open(_path(path)), request.options)
    report = _repaired(result)
    if live.is_first_rank():
        log.log(logging.WARNING if report.untrained else logging.INFO, "Loaded %s\n%s", path, report)
    return report


def overview(path: PathLike) -> dict[str, Any]:
    """Describes a checkpoint from its names, shapes and stored records, without a framework.

    The result is the `overview` of `inspect --json`. It has a one-sentence `summary`, the model's `blocks` with
    repeats folded, what takes the `space`, and the `curves` and `settings` that were stored in training.
    """
    with _as_errors():
        return overview_of(open_checkpoint(_path(path))).to_json()


def values(path: PathLike, key: str, slice: str = "") -> Any:
    """Returns a tensor's values as a NumPy array. Only the slice, such as "1, 0:2, -2:", is read."""
    with _as_errors():
        return look_up(open_checkpoint(_path(path)), key, slice).values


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
        require_count(batch_size, "The batch size")
        numbers = None if normalize is None else evaluating.parse_normalization(str(normalize))
        size = None if image_size is None else evaluating.parse_image_size(str(image_size).strip("()[]"))
        request = Request.of(
            _probe(python), arch=arch, arch_args=arch_args, arch_config=arch_config, accept=accept, weights=weights
        )
        given = evaluating.Data(as_path(data), numbers, batch_size, size)
        score = evaluating.evaluate(request.open(_path(path)), given, request.options, request.probe)
    return Evaluation(
        score.accuracy, score.loss, score.samples, score.preprocessing, _public(score.findings), score.weights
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
    with _as_errors():
        request = Request.of(
            _probe(python),
            arch=arch,
            arch_args=arch_args,
            arch_config=arch_config,
            input=input,
            accept=accept,
            weights=weights,
        )
        result = run_model(request.open(_path(path)), request.options, request.probe)
    layers = tuple(asdict(layer) for layer in result.layers)
    return Run(_public(result.findings), layers, result.input, result.loss, result.not_checked, result.weights)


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
    with _as_errors():
        numbers = None if normalize is None else evaluating.parse_normalization(str(normalize))
        size = None if image_size is None else evaluating.parse_image_size(str(image_size).strip("()[]"))
        request = Request.of(
            _probe(python), arch=arch, arch_args=arch_args, arch_config=arch_config, accept=accept, weights=weights
        )
        given = None if data is None else evaluating.Data(as_path(data), numbers, image_size=size)
        settlements = settle_all(request.open(_path(path)), given, request.probe, request.options)
    return [settlement.to_json() for settlement in settlements]


def training_runs(path: PathLike, *, metric: str | None = None, python: PathLike | None = None) -> list[TrainingRun]:
    """Checks every save in a folder, and returns each training run that it holds. `metric` decides the best save."""
    with _as_errors():
        request = Request.of(_probe(python))
        reviewed = review([check_save(request, save) for save in checkpoints_in(_path(path))]).ranked_by(metric or "")
    runs = []
    for one in reviewed.runs:
        marked = (one.best, one.last_good, one.resume_from, one.first_broken)
        best, last_good, resume_from, first_broken = (save.path if save else None for save in marked)
        states = {save.path: save.health.value for save in one.saves}
        copies = {copy.path: original.path for copy, original in one.originals.items()}
        summary, ranked_by = f"{one.headline}. {one.detail}", next(iter(one.metrics), None)
        runs.append(TrainingRun(summary, states, ranked_by, best, last_good, resume_from, first_broken, copies))
    return runs


def diff(before: PathLike, after: PathLike, *, weights: str | None = None, match_names: bool = False) -> Diff:
    """Compares every tensor of two checkpoints. With `match_names`, renamed layers are paired first."""
    with _as_errors():
        request = Request.of(Probe(), weights=weights)
        result = compare(request.open(_path(before)), request.open(_path(after)), match_names=match_names)
    synopsis = sum_up(result)
    kinds = (Outcome.ADDED, Outcome.REMOVED, Outcome.RESHAPED, Outcome.UNREADABLE)
    added, removed, reshaped, unreadable = (tuple(pair.name for pair in result.having(kind)) for kind in kinds)
    blocks = {block.name: block.change for block in synopsis.blocks}
    changed = {pair.name: pair.relative for pair in result.having(Outcome.CHANGED)}
    summary = f"{synopsis.headline}. {synopsis.detail}"
    return Diff(summary, blocks, changed, added, removed, reshaped, unreadable, _public(result.findings))


@contextmanager
def _as_errors() -> Iterator[None]:
    try:
        yield
    except findings.Refusal as refusal:
        raise CheckpointError(Report(_public(refusal.findings), ok=False)) from None
    except OSError as error:
        raise CheckpointError(Report(_public(unusable_path(error).findings), ok=False)) from error


def _probe(python: PathLike | None) -> Probe:
    return Probe(None if python is None else as_text(python))


def _path(path: PathLike) -> Path:
    return extended(as_path(path))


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
