"""Writes a pipeline as one folder: each part in its subfolder, and all else as it was."""

from collections.abc import Mapping
from dataclasses import replace

from ..base.findings import Finding
from ..base.wording import counted
from ..core.checkpoint import Checkpoint
from ..core.package import Package
from ..probe.client import Probe
from .destination import Destination, Export
from .folder_proof import prove_pretrained
from .folder_staging import staged_folder
from .folders import is_for_library, notes_on, pretrained_snippet, write_companions, write_model
from .payload import payload_of
from .proof import UNPROVED, Claim, Proof
from .writers.registry import Writer

INDEX = "model_index.json"


def export_pipeline(
    loose: Checkpoint, parts: Mapping[str, Checkpoint], writer: Writer, where: Destination, probe: Probe
) -> Export:
    """Writes the parts, and from `loose` the files that belong to no part with weights."""
    package = loose.package or Package()
    protected = (*where.protected, *loose.files, *(file for part in parts.values() for file in part.files))
    proofs = []
    findings: list[Finding] = []
    with staged_folder(where.out, protected, where.overwrite) as folder:
        write_companions(folder, "", package)
        for name, part in parts.items():
            payload = payload_of(part, writer, None)
            names = write_model(folder, f"{name}/", part.package or Package(), payload, where.shard_size)
            findings += [replace(finding, part=name) for finding in payload.findings]
            if where.verify:
                proofs.append(payload.prove([folder.root / file for file in names], None, probe))
        proof = _weakest(proofs)
        if where.verify and is_for_library(payload):
            proof = prove_pretrained(proof, folder.root, parts, probe, is_pipeline=INDEX in package.companions)
    untrained = {f"{name}/{key}": what for name, part in parts.items() for key, what in part.untrained.items()}
    notes = [f"{name}: {note}" for name, part in parts.items() for note in notes_on(part, where.shard_size)]
    path = str(where.out.absolute())
    snippet = f"from diffusers import DiffusionPipeline\npipeline = DiffusionPipeline.from_pretrained({path!r})"
    if INDEX not in package.companions:
        snippet = pretrained_snippet(where.out, package)
    return Export(folder.files, writer.name, proof, untrained, snippet, tuple(notes), tuple(findings))


def _weakest(proofs: list[Proof]) -> Proof:
    if not proofs:
        return UNPROVED
    if unloaded := [proof for proof in proofs if proof.level == "re-read"]:
        return unloaded[0]
    detail = f"The stock loader read the weights of {counted(len(proofs), 'part')} back as they were written."
    return Proof(proofs[0].level, "").with_claim(Claim("The framework reads it", detail))
