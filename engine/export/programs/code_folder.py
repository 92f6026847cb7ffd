"""Writes a folder that is enough by itself: model.py with a function build(), and the weights."""

from dataclasses import replace

from ...core.architecture import Architecture
from ...core.blobs import Memory
from ...core.checkpoint import Checkpoint
from ...probe.client import Probe
from ..destination import Destination, Export
from ..folder_staging import staged_folder
from ..payload import Payload
from ..proof import Claim, Judge, disproved
from .construction import Construction
from .offering import Places, prove_with_snippet

MODULE = "model.py"
WEIGHTS = "model.safetensors"
READING_MATTER = "original_source.txt"  # The suffix keeps Python from importing it.


def export_code(
    checkpoint: Checkpoint,
    payload: Payload,
    where: Destination,
    target: Architecture | None,
    probe: Probe,
    judge: Judge | None,
    model: Construction | None,
) -> Export:
    assert model
    notes = []
    with staged_folder(where.out, (*checkpoint.files, *where.protected), where.overwrite) as folder:
        folder.require_free([MODULE, WEIGHTS])
        text = model.as_module()
        folder.copy(MODULE, Memory(text.encode()))
        with folder.open(WEIGHTS) as file:
            payload.write(file, payload.tree)
        if model.reading_matter:
            folder.copy(READING_MATTER, Memory(model.reading_matter.encode(errors="replace")))
            notes.append(f"{READING_MATTER} holds the source text that the file embeds. It has not been run.")
        staged = Places([folder.root / WEIGHTS], folder.root / MODULE)
        final = Places([where.out / WEIGHTS], where.out / MODULE)
        built = replace(model, call="build()", definitions=text, imports=None, guesses=())
        proof, snippet, _ = prove_with_snippet(payload, target, built, staged, final, probe if where.verify else None)
        if proof.level == "strict-load" and proof.snippet_run is None:
            raise disproved(proof.claims[-1].detail.replace("The program below", MODULE).rstrip("."))
        if model.compared_on and where.verify:
            detail = f"On {model.compared_on}, the code gives the outputs of the pickled model."
            proof = proof.with_claim(Claim("It computes what the pickled model does", detail), "same-outputs")
        if judge and where.verify:
            proof = judge(proof, staged.weights, None, probe)
    return Export(folder.files, payload.writer.name, proof, checkpoint.untrained, snippet, tuple(notes), model.findings)
