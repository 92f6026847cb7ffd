"""Exports a checkpoint that has no errors left. The files are streamed, proved, and only then named."""

from dataclasses import replace
from pathlib import Path

from ..base.wording import short_list
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..core.configs import config_text, with_changes
from ..core.package import PEFT, TRANSFORMERS
from ..probe.client import Probe
from .destination import STALE_OPTIMIZER, Destination, Export
from .folder_staging import remove_stale
from .folders import export_folder
from .hub_cache import require_outside_cache
from .job import ExportJob
from .payload import BOOKKEEPING, payload_of
from .programs.code_folder import export_code
from .programs.offering import Places, prove_with_snippet
from .programs.portable import export_program
from .proof import Judge
from .sharding import index_and_shards, index_name, index_of, shards
from .snippets.construction import Construction
from .snippets.snippet import module_beside
from .staging import Stage, staged
from .wrapping import wrapped
from .writers.registry import Writer


def export(
    checkpoint: Checkpoint,
    writer: Writer,
    where: Destination,
    target: Architecture | None,
    probe: Probe,
    *,
    judge: Judge | None = None,
    model: Construction | None = None,
    model_input: str | None = None,
) -> Export:
    """Writes one file, shards, a program, or a whole folder with what `checkpoint.package` holds.

    `model` is the source that builds the target, and `model_input` is what a program is traced on.
    """
    require_outside_cache(where.out)
    checkpoint = wrapped(checkpoint, writer, where.nest, model)
    payload = payload_of(checkpoint, writer, target)
    job = ExportJob(checkpoint, payload, where, target, probe, judge if where.verify else None, model, model_input)
    if writer.exporter:
        written = export_program(job)
    elif writer.is_code:
        written = export_code(job)
    elif where.is_folder:
        written = export_folder(job)
    else:
        written = _export_file(job)
    has_moments = any(name.endswith(("exp_avg", "momentum_buffer")) or "moment" in name for name in checkpoint.tensors)
    notes = list(written.notes)
    if written.untrained and has_moments:
        notes.append(STALE_OPTIMIZER)
    if job.has_lost_weights:
        notes.append("Some weights were lost, so a strict load will fail. Load it with strict=False, and train them.")
    if writer.needs_model and checkpoint.package and checkpoint.package.is_sentence_transformer:
        notes.append("It is the transformer alone, without any later step of modules.json, such as the pooling.")
    carried = payload.metadata if writer.has_metadata else {}
    lost = [str(key) for key in checkpoint.metadata if key not in carried and key not in BOOKKEEPING]
    if lost:
        notes.append(f"The source's metadata is not in the export: {short_list(lost)}.")
    return replace(written, notes=tuple(notes), findings=(*written.findings, *payload.findings))


def _export_file(job: ExportJob) -> Export:
    checkpoint, payload, where = job.checkpoint, job.payload, job.where
    out, writer = where.out, payload.writer
    parts = shards(payload.tree, out.name, where.shard_size)
    with staged(out, job.protected, where.overwrite, is_read_again=where.verify) as stage:
        if where.shard_size:
            remove_stale(stage, out.parent, [out.stem], index_and_shards(out.name, parts), out.suffix)
        for name, part in parts.items():
            with stage.open(out.with_name(name), writer.suffix) as file:
                payload.write(file, part)
        final = Places(list(stage.moves), module_beside(out))
        hidden = Places(list(stage.moves.values()), stage.folder / final.module.name)
        proof, snippet, needs_module = prove_with_snippet(job, hidden, final)
        if job.judge:
            proof = job.judge(proof, hidden.weights, None, job.probe)
        if needs_module:
            stage.write(final.module, hidden.module.read_bytes())
        if len(parts) > 1:
            stage.write(out.with_name(index_name(out.name)), index_of(parts))
        _write_configs(stage, checkpoint, out)
    return Export(list(stage.moves), writer.name, proof, checkpoint.untrained, snippet)


def _write_configs(stage: Stage, checkpoint: Checkpoint, out: Path) -> None:
    """Writes each config that the edits have changed beside the file, and leaves one that is there already alone."""
    configs = {}
    if checkpoint.config and checkpoint.config_changes:
        configs[TRANSFORMERS.config_file] = with_changes(checkpoint.config, checkpoint.config_changes)
    if checkpoint.adapter_config and checkpoint.adapter_config_changed:
        configs[PEFT.config_file] = dict(checkpoint.adapter_config)
    for name, config in configs.items():
        path = out.with_name(name)
        stage.write(out.with_name(f"{out.stem}.{name}") if path.exists() else path, config_text(config))
