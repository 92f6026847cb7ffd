"""Diagnoses, repairs and loads checkpoints for the API."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ...engine.base import findings
from ...engine.probe import live
from ...engine.probe.client import Probe
from ...engine.tasks.examine import examine
from ...engine.tasks.load import weights as loading
from ...engine.tasks.pipeline import Pipeline
from ...engine.tasks.plan import plan_for
from ...engine.tasks.repair.carrying_out import carry_out
from ...engine.tasks.repair.destinations import destination_for
from ...engine.tasks.request import Request
from ...engine.tasks.validation import as_path
from .arguments import PathLike, path_of, probe_for
from .results import Report, as_errors, public_findings, report_of_diagnosis, report_of_repair

log = logging.getLogger("checkpoint_doctor")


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
    with as_errors():
        request = Request.of(
            probe_for(python),
            arch=arch,
            arch_args=arch_args,
            arch_config=arch_config,
            quick=quick,
            deep=deep,
            strength=strength,
            lora_alpha=lora_alpha,
        )
        examined = examine(request, path_of(path))
    if isinstance(examined, Pipeline):
        return Report(public_findings(examined.findings), not findings.errors_in(examined.findings))
    return report_of_diagnosis(examined.diagnosis)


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
    with as_errors():
        request = Request.of(
            probe_for(python),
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
        plan = plan_for(request.input(path_of(path)), request.options, request.probe)
        return report_of_repair(carry_out(plan, where, save_recipe=recipe_path, dry_run=dry_run))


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
    with as_errors():
        request = Request.of(
            Probe(),
            weights=weights,
            accept=accept,
            keep_tied=keep_tied,
            strength=strength,
            lora_alpha=lora_alpha,
            quick=quick,
        )
        result = loading.load_into(model, request.open(path_of(path)), request.options)
    report = report_of_repair(result)
    if live.is_first_rank():
        log.log(logging.WARNING if report.untrained else logging.INFO, "Loaded %s\n%s", path, report)
    return report
