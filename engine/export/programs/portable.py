"""Exports a model as a portable program, through torch's own exporters in the user's environment."""

from pathlib import Path
from typing import Any

from ...base.findings import BadRequest, Finding, Refusal
from ...base.progress import report
from ...base.wording import short_list
from ...core.architecture import Architecture
from ...probe.client import Probe
from ...probe.handover import memory_shortfall, parse_input
from ...probe.runner import ProbeFailed
from ..destination import Export
from ..job import ExportJob
from ..proof import PROGRAM_RUNS, UNPROVED, Claim, Proof, disproved
from ..staging import staged
from ..writers.writer import Exporter

CODES = {
    "no-model": "Code or a program was asked for, and the model is not known.",
    "no-program": "The model cannot become a program: a package is missing, no input fits, torch's exporter refuses "
    "its `forward`, or its outputs are random.",
    "fixed-batch": "The model's code fixes the batch size, or treats one sample differently, so the program does too.",
}
COPIES_IN_MEMORY = 3  # These are the model, the exporter's graph and the runtime's own.


def export_program(job: ExportJob) -> Export:
    checkpoint, payload, where, target, probe = job.checkpoint, job.payload, job.where, job.target, job.probe
    exporter, out = payload.writer.exporter, where.out
    assert exporter and target
    if why := memory_shortfall(checkpoint.parameter_count * COPIES_IN_MEMORY):
        raise _no_program(target, why)
    timeout = 10 * probe.timeout + checkpoint.parameter_count / 2e5
    with staged(out, job.protected, where.overwrite) as stage:
        weights, cases = stage.folder / "weights.pt", stage.folder / "cases"
        with stage.create(weights) as file:
            payload.write(file, payload.tree)
        # A large ONNX file records the name of its file of weights, so it is staged under its own name.
        program = stage.folder / "program" / out.name
        program.parent.mkdir()
        request = {"module": exporter.module, "cases": str(cases)}
        tracing = {
            "target": target.build,
            "weights": str(weights),
            "input": parse_input(job.model_input),
            "packages": exporter.packages,
            "path": str(program),
            "verify": where.verify,
        }
        traced = _trace(request | tracing, target, probe, timeout)
        proof = UNPROVED
        if where.verify:
            proof = _run(request | {"snippet": _snippet(exporter, program, traced)}, exporter, traced, probe, timeout)
            if job.judge:
                proof = job.judge(proof, [weights], None, probe)
        for written in sorted(program.parent.iterdir()):
            stage.adopt(out.with_name(written.name), written)
    notes = [f"The program takes {_inputs_text(traced)}."]
    floats = {tensor.dtype.name for tensor in checkpoint.weights.tensors.values() if tensor.dtype.kind == "float"}
    if floats - {"float32"}:
        notes.append("Its weights and its arithmetic are float32, which the source's weights were not.")
    snippet = _snippet(exporter, out, traced)
    findings = _limits(traced)
    return Export(list(stage.moves), payload.writer.name, proof, checkpoint.untrained, snippet, tuple(notes), findings)


def _trace(request: dict[str, Any], target: Architecture, probe: Probe, timeout: float) -> dict[str, Any]:
    label = f"Tracing {target.name}"
    report(label)
    try:
        answer: dict[str, Any] = probe.run("programs.making", request, timeout, label)
    except ProbeFailed as failure:
        if not failure.absent:
            raise _no_program(target, str(failure)) from failure
        raise _no_program(target, f"{failure.absent} is not installed in the chosen Python") from failure
    if "absent" in answer:
        detail = f"Install with: {probe.interpreter()} -m pip install {' '.join(answer['absent'])}"
        raise BadRequest.of("no-program", f"This format needs {short_list(answer['absent'])}", detail)
    if "cannot" in answer:
        hint = "Give a shape or an .npz file with --input." if answer["needs_input"] else ""
        raise _no_program(target, answer["cannot"], hint)
    return answer


def _run(request: dict[str, Any], exporter: Exporter, traced: dict[str, Any], probe: Probe, timeout: float) -> Proof:
    """Runs the snippet in a new process, which has neither the model's code nor its library."""
    report("Running the program")
    try:
        answer = probe.run("programs.checking", request, timeout)
    except ProbeFailed as failure:
        raise disproved(str(failure)[:1500]) from failure
    closeness = f"to {answer['error']:.0e} of the largest value" if answer["error"] else "exactly"
    sizes = ", ".join(map(str, answer["batches"]))
    detail = (
        f"Run by {exporter.runtime} on inputs that it was not traced on, in batches of {sizes}, it gives the model's "
        f"outputs {closeness}."
    )
    proof = Proof("strict-load", "").with_claim(Claim("It computes what the model does", detail), "same-outputs")
    if traced["is_batch_free"]:
        proof = proof.with_claim(Claim("It takes any batch size", "Its batch size is free."), "free-batch")
    return proof.with_claim(PROGRAM_RUNS, "program-runs")


def _snippet(exporter: Exporter, path: Path, traced: dict[str, Any]) -> str:
    entries, arguments = [], []
    for given in traced["inputs"]:
        sample = exporter.sample.format(shape=tuple(given["shape"]), dtype=given["dtype"])
        entries.append(f"{given['name']!r}: {sample}")
        arguments.append(f"{given['name']}={sample}" if given["is_keyword"] else sample)
    example = exporter.example.format(inputs="{" + ", ".join(entries) + "}", arguments=", ".join(arguments))
    return f"{exporter.snippet.format(path=repr(str(path.absolute())))}\n{example}"


def _inputs_text(traced: dict[str, Any]) -> str:
    return ", ".join(
        f"{given['name']} ({' × '.join(map(str, given['axes'])) or 'scalar'}, {given['dtype']})"
        for given in traced["inputs"]
    )


def _limits(traced: dict[str, Any]) -> tuple[Finding, ...]:
    if not traced["is_batch_free"]:
        detail = (
            "The model's code fixes it, as a Python loop over the samples does. "
            f"The program takes only {_inputs_text(traced)}, and refuses other sizes."
        )
        hint = "To fix another size, give its shape with --input."
        return (Finding("fixed-batch", "warning", "The program's batch size is fixed", detail, hint=hint),)
    if traced["differs_for_one"]:
        detail = "The model drops that axis, as squeeze() does, and the program keeps it. The values are the same."
        return (Finding("fixed-batch", "warning", "For a batch of 1, the output has another shape", detail),)
    return ()


def _no_program(target: Architecture, why: str, hint: str = "") -> Refusal:
    detail = f"{why[:1].upper()}{why[1:1500].rstrip('.')}."
    return Refusal.of("no-program", f"{target.name} cannot be exported as a program", detail, hint=hint)
