"""Writes a model's folder: the weights under its library's names, a true index, the config and every companion."""

from dataclasses import replace
from pathlib import Path

from ..base.findings import Refusal
from ..base.frameworks import TORCH
from ..core.architecture import Architecture
from ..core.blobs import Memory
from ..core.checkpoint import Checkpoint
from ..core.checksums import checksum_finding
from ..core.configs import config_text
from ..core.package import PEFT, TIMM, Package, Role, class_named
from ..core.tensor import Tensor
from .destination import STALE_OPTIMIZER, Destination, Export
from .folder_proof import loading_probe, prove_pretrained
from .folder_staging import FolderStage, remove_stale, staged_folder
from .job import ExportJob
from .leftovers import require_no_leftovers
from .payload import Payload
from .programs.code_folder import MODULE, WEIGHTS
from .programs.offering import Places, prove_with_snippet
from .sharding import index_and_shards, index_name, index_of, shards
from .snippets.snippet import module_beside
from .staging import require_writable
from .writers.registry import Writer

USUAL_SHARD_SIZE = 5_000_000_000


def export_folder(job: ExportJob) -> Export:
    checkpoint, payload, where, target = job.checkpoint, job.payload, job.where, job.target
    package = checkpoint.package or Package()
    snippet = pretrained_snippet(where.out, package, target) if is_for_library(payload) else ""
    # A library's model is judged by its from_pretrained, which reads names that a strict load would not.
    is_pretrained = bool(target and target.pretrained and package.config)
    with (
        staged_folder(where.out, job.protected, where.overwrite, is_read_again=where.verify) as folder,
        loading_probe(job.probe, package, where.verify and is_for_library(payload)) as loader,
    ):
        names = write_model(folder, "", package, payload, where.shard_size)
        module = module_beside(where.out / "weights").name
        staged = Places([folder.root / name for name in names], folder.stage.folder / module)
        final = Places([where.out / name for name in names], where.out / module)
        plain = replace(job, target=None if is_pretrained else target, model=None if snippet else job.model)
        offer = prove_with_snippet(plain, staged, final)
        if offer.needs_module:
            folder.copy(module, Memory(staged.module.read_bytes()))
        proof = offer.proof
        if where.verify:
            if job.judge:
                proof = job.judge(proof, staged.weights, folder.root, loader)
            if is_for_library(payload):
                proof = prove_pretrained(proof, folder.root, {"": checkpoint}, loader)
            is_chosen = target and target.build and target.pretrained and not target.pretrained.is_own
            if is_chosen and "from-pretrained" in proof.checks:
                proof = replace(proof, level="strict-load")
    notes = notes_on(checkpoint, where.shard_size)
    return Export(folder.files, payload.writer.name, proof, checkpoint.untrained, snippet or offer.snippet, notes)


def require_free_folder(checkpoint: Checkpoint, writer: Writer, where: Destination) -> None:
    """Refuses a dry run if the folder has the export's main files already, as the real run would."""
    package = checkpoint.package or Package()
    weights = _weights_name(package, writer)
    names = (MODULE, WEIGHTS) if writer.is_code else (weights, index_name(weights), *package.companions)
    for name in names:
        require_writable(where.out / name, where.protected, where.overwrite)
    if not writer.is_code:
        _require_no_leftovers(where.out, package)


def _require_no_leftovers(folder: Path, package: Package) -> None:
    config = [package.library.config_file] if package.config else []
    require_no_leftovers(folder, [*config, *package.companions], package.config)


def write_model(folder: FolderStage, prefix: str, package: Package, payload: Payload, most: int | None) -> list[str]:
    """Writes one model and returns its weight files' names. `prefix` is a part's subfolder, with its slash."""
    library = package.library
    name = _weights_name(package, payload.writer)
    if not most and all(isinstance(value, Tensor) for value in payload.tree.values()):
        most = USUAL_SHARD_SIZE
    parts = shards(payload.tree, name, most if library.reads_shards else None)
    own = index_and_shards(name, parts)
    remove_stale(folder.stage, folder.out / prefix, (library.safetensors_stem, library.torch_stem), own)
    folder.require_free([prefix + file for file in (*own, *package.companions)])
    _require_no_leftovers(folder.out / prefix, package)  # This is known before the weights are copied.
    for file_name, part in parts.items():
        with folder.open(prefix + file_name) as file:
            payload.write(file, part)
    if len(parts) > 1:
        folder.copy(prefix + index_name(name), Memory(index_of(parts)))
    if package.config and library.config_file not in package.companions:
        folder.copy(prefix + library.config_file, Memory(config_text(package.config)))
    write_companions(folder, prefix, package)
    return [prefix + file_name for file_name in parts]


def write_companions(folder: FolderStage, prefix: str, package: Package) -> None:
    for name, companion in package.companions.items():
        if not all(checksum.holds() for checksum in companion.checksums):
            raise Refusal([checksum_finding([prefix + name])])
        folder.copy(prefix + name, companion.blob)


def is_for_library(payload: Payload) -> bool:
    return payload.framework is TORCH and payload.writer.for_pretrained


def notes_on(checkpoint: Checkpoint, shard_size: int | None) -> tuple[str, ...]:
    package = checkpoint.package or Package()
    notes = []
    if package.variant:
        notes.append(f"The source was the {package.variant} variant. The export loads with no variant named.")
    if shard_size and not package.library.reads_shards:
        notes.append(f"{package.library.name} reads no shards, so the weights are in one file.")
    if checkpoint.untrained and package.named(Role.TRAINING):
        notes.append(STALE_OPTIMIZER)
    return tuple(notes)


def _weights_name(package: Package, writer: Writer) -> str:
    if writer.framework is TORCH:
        return f"{package.library.torch_stem}.bin"
    return package.library.safetensors_stem + writer.suffix


def pretrained_snippet(out: Path, package: Package, target: Architecture | None = None) -> str:
    """Returns the library's own way to load the folder, or nothing if its config names no model."""
    path = str(out.absolute())
    if package.library is PEFT:
        hint = "# Load the model that the adapter was trained on, and call it `base_model`."
        return f"from peft import PeftModel\n\n{hint}\nmodel = PeftModel.from_pretrained(base_model, {path!r})"
    if package.is_sentence_transformer:
        return f"from sentence_transformers import SentenceTransformer\nmodel = SentenceTransformer({path!r})"
    name = class_named(package.config)
    if name and package.library is TIMM:
        return f"import timm\nmodel = timm.create_model({'local-dir:' + path!r}, pretrained=True)\nmodel.eval()"
    if not name or not name.isidentifier() or "auto_map" in package.config:
        return ""
    if target and target.borrows_model:
        imports = f"from transformers import AutoConfig, {name}"
        config = f"config = AutoConfig.from_pretrained({path!r})"
        return f"{imports}\n{config}\nmodel = {name}.from_pretrained({path!r}, config=config)"
    return f"from {package.library.name} import {name}\nmodel = {name}.from_pretrained({path!r})"
