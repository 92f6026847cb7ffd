"""Writes a folder that is enough by itself: model.py with a function build(), and the weights."""

from dataclasses import replace
from typing import Any

from ...base.progress import report
from ...core.blobs import Memory
from ...core.checkpoint import Checkpoint
from ...probe.client import Probe
from ...probe.handover import memory_shortfall, parse_input
from ...probe.runner import ProbeFailed
from ..destination import Export
from ..folder_staging import staged_folder
from ..job import ExportJob
from ..proof import Claim, Proof, disproved, time_to_load
from .offering import Places, prove_with_snippet

MODULE = "model.py"
WEIGHTS = "model.safetensors"
READING_MATTER = "original_source.txt"  # The suffix keeps Python from importing it.


def export_code(job: ExportJob) -> Export:
    checkpoint, payload, where, target, model = job.checkpoint, job.payload, job.where, job.target, job.model
    assert model
    notes = []
    with staged_folder(where.out, job.protected, where.overwrite) as folder:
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
        proof, snippet, _ = prove_with_snippet(replace(job, model=built), staged, final)
        if proof.level == "strict-load" and proof.snippet_run is None:
            raise disproved(proof.claims[-1].detail.replace("The program below", MODULE).rstrip("."))
        if where.verify and model.compared_on:
            proof = _with_same_outputs(proof, model.compared_on, "the pickled model")
        elif target and target.found and proof.snippet_run is not None:
            request = {"target": target.build, "source": text, "weights": str(staged.weights[0])}
            proof = _compared(proof, request | {"input": parse_input(job.model_input)}, checkpoint, job.probe)
        if job.judge:
            proof = job.judge(proof, staged.weights, None, job.probe)
    return Export(folder.files, payload.writer.name, proof, checkpoint.untrained, snippet, tuple(notes), model.findings)


def _compared(proof: Proof, request: dict[str, Any], checkpoint: Checkpoint, probe: Probe) -> Proof:
    """Runs model.py beside the user's own code. A strict load would not show a name that only a forward needs."""
    answer = {"why_not": memory_shortfall(2 * checkpoint.parameter_count)}
    if not answer["why_not"]:
        report("Comparing the code with the original")
        try:
            answer = probe.run("programs.twins", request, time_to_load(checkpoint.size, probe))
        except ProbeFailed as failure:
            answer = {"why_not": str(failure)}
    if "mismatch" in answer:
        raise disproved(f"{MODULE} is not the original model: {answer['mismatch']}")
    if "input" in answer:
        return _with_same_outputs(proof, str(answer["input"]), "the original code")
    detail = f"{MODULE} was not run beside the original code: {str(answer['why_not'])[:300].rstrip('.')}."
    return proof.with_claim(Claim("Whether it computes what the original code does", detail, confirmed=False))


def _with_same_outputs(proof: Proof, sample: str, original: str) -> Proof:
    detail = f"On {sample}, {MODULE} gives the outputs of {original}."
    return proof.with_claim(Claim(f"It computes what {original} does", detail), "same-outputs")
