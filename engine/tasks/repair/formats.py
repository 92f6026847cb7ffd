"""Decides what a destination's format means for a repair: its writer, its options, and the model that it needs."""

from dataclasses import replace

from ...base.findings import Refusal
from ...base.frameworks import MINDSPORE, TORCH, Framework
from ...checks.context import Options
from ...checks.diagnosis import edits_of, is_accepted
from ...checks.keys.framework_names import OTHER_DEFAULTS, conversion_by_layer_type
from ...core.accounting import left_out_of
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...edits.base import apply_edits
from ...export.destination import Destination
from ...export.hub_cache import require_outside_cache
from ...export.loader_needs import is_lightning_module
from ...export.objects.recovering import recovered_construction
from ...export.snippets.construction import Construction, library_construction
from ...export.wrapping import is_lightning_checkpoint
from ...export.writers.registry import Writer, choose_writer, writer_for_folder
from ...formats.pickles.models import LAYERS
from ...probe.client import Probe
from ...targets.code.excerpt import program_of
from ...targets.guesses import guesses_of
from ..fixing.fixes import Repair
from ..own_target import with_own_target
from ..pickled_model import with_pickled_target
from ..revision import Revision
from ..validation import require
from .companions import for_destination, require_other_folder


def with_target_for(revision: Revision, options: Options, where: Destination, probe: Probe) -> Revision:
    """Returns the revision with the target that this export must meet, or that it is made from."""
    writer = _writer(where, revision.source.framework)
    if not writer.needs_model:
        return for_destination(revision, options, where, probe)
    require_outside_cache(where.out)
    if where.is_folder:
        require_other_folder(where.out, revision.source.path)
    revision = with_pickled_target(revision, probe, must_run=not writer.is_code)
    return with_own_target(revision, probe)


def plan_output(
    checkpoint: Checkpoint, target: Architecture | None, options: Options, where: Destination
) -> tuple[Writer, Options]:
    """Returns the writer for a destination, and the options that its format implies for the diagnosis."""
    writer = _writer(where, target.framework if target else checkpoint.framework)
    _require_suited(writer, checkpoint, options, where)
    _require_model(writer, target)
    # MindSpore's own files are flat already, optimizer state and all.
    flattens = writer.flat and not (writer.framework is MINDSPORE and checkpoint.format == MINDSPORE.format)
    rewraps = where.nest is not None or (writer.is_for_lightning and not is_lightning_checkpoint(checkpoint))
    weights_only = options.weights_only or flattens or rewraps or bool(where.shard_size) or where.is_folder
    written_for = writer.framework
    if not written_for and len(writer.loaders) > 1 and checkpoint.framework is MINDSPORE and not target:
        written_for = TORCH  # The file's header and the snippet will say so too.
    as_folder = where.is_folder and not writer.is_code
    return writer, replace(
        options,
        weights_only=weights_only,
        framework=written_for,
        as_folder=as_folder,
        writes_model=writer.needs_model,
        loads_strictly=not as_folder and not writer.exporter,
    )


def _writer(where: Destination, framework: Framework) -> Writer:
    if where.is_folder:
        return writer_for_folder(where.to, framework)
    return choose_writer(where.out, where.to, framework)


def _require_suited(writer: Writer, checkpoint: Checkpoint, options: Options, where: Destination) -> None:
    if checkpoint.metadata_changes:
        require(writer.has_metadata, f"The format {writer.name} has no metadata", "Export it as safetensors.")
    if where.nest is not None:
        holds_nesting = not (writer.flat or writer.is_for_lightning or where.is_folder or where.shard_size)
        require(holds_nesting, "Weights can lie under a key only in one PyTorch file", "Export them as a .pt file.")
    if where.shard_size:
        require(not (writer.needs_model or writer.is_for_lightning), f"The format {writer.name} has no shards")
    if writer.exporter:
        detail = "Its runtime has tools that convert it to other types."
        require(options.dtype in (None, "float32"), "A program is exported in float32", detail)


def _require_model(writer: Writer, target: Architecture | None) -> None:
    """Refuses a format that holds the model itself, unless a torch model can be built."""
    if not writer.needs_model:
        return
    if not target or not target.build:
        detail = "A checkpoint holds the weights, and not what the model does with them. Choose the model or its code."
        title = f"The format {writer.name} needs the model, and none is known"
        raise Refusal.of("no-model", title, detail, hint="Name it with --arch.")
    require(target.framework is TORCH, f"The format {writer.name} can be written only for a PyTorch model")


def in_terms_of(writer: Writer, result: Repair, target: Architecture | None) -> Repair:
    """Returns the repair as this format will hold it. This comes last, after the weights have met their target."""
    if writer.needs_model:
        return replace(result, left_out=tuple(entry for entry in result.left_out if entry != LAYERS))
    if writer.framework is not MINDSPORE or not target or target.framework is MINDSPORE:
        return result
    # The target is the PyTorch model that the weights fit, and the file is for its twin in MindSpore.
    found = list(conversion_by_layer_type(result.fixed, to_mindspore=True, torch_model=target))
    diagnosis = result.diagnosis.with_findings([*found, OTHER_DEFAULTS])
    if not all(is_accepted(finding, diagnosis.options) for finding in found):
        raise Refusal(diagnosis.findings)
    fixed = apply_edits(result.fixed, edits_of(found))
    left_out = tuple(dict.fromkeys((*result.left_out, *left_out_of(fixed))))
    return replace(result, diagnosis=diagnosis, applied=[*result.applied, *found], fixed=fixed, left_out=left_out)


def construction_of(target: Architecture | None, source: Checkpoint) -> Construction | None:
    """Returns the source text that builds the target, or None if the target is only a list of keys."""
    if not target:
        return None
    model = recovered_construction(target) or library_construction(target)
    if not model and (program := program_of(target)):
        is_lightning = is_lightning_module(target)
        model = Construction(
            program.call, program.definitions, program.imports, program.import_root, is_lightning=is_lightning
        )
    guesses = tuple(guess.name for guess in guesses_of(target, source))
    return replace(model, guesses=guesses) if model else None
