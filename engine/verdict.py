"""A diagnosis in a line or two, the same in the window, the terminal and a report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .findings import Finding, Severity, errors_in
from .wording import counted, in_bytes, in_parameters, in_percent

if TYPE_CHECKING:  # the window needs MARKS before it has imported NumPy
    from .checkpoint import Checkpoint

MARKS = {"error": "✖", "warning": "▲", "info": "ℹ", None: "✔"}
_FORMATS = {
    "torch-zip": "PyTorch",
    "torch-legacy": "PyTorch (legacy)",
    "torch-tar": "PyTorch (tar)",
    "torch-export": "torch.export",
    "torch-distributed": "PyTorch distributed checkpoint",
    "torchscript": "TorchScript",
    "deepspeed-zero": "DeepSpeed ZeRO",
    "mindspore": "MindSpore",
    "tensorflow": "TensorFlow",
    "neuron": "AWS Neuron",
    "unknown": "Not readable",
    **{name: name.upper() for name in ("gguf", "onnx", "hdf5")},
    **{name: name.title() for name in ("keras", "flax", "paddle", "pickle")},
}


def worst(findings: Sequence[Finding]) -> Severity | None:
    """None if there is nothing to worry about."""
    return "error" if errors_in(findings) else "warning" if any(f.severity == "warning" for f in findings) else None


def headline(findings: Sequence[Finding]) -> str:
    errors = errors_in(findings)
    problems = [finding for finding in findings if finding.severity != "info"]
    safe = sum(finding.is_safe_to_fix for finding in problems)
    tally = counted(len(problems), "problem") + (f", {safe} safe to fix" if safe else "")
    if not errors:
        return f"No errors, but worth a look: {tally}" if problems else "No problems found"
    if all(error.code in ("non-finite", "checksum", "negative-variance") for error in errors):
        return f"Holds damaged values: {tally}"
    return f"Will not load{' on a CPU' * any(error.code == 'device-storage' for error in errors)}: {tally}"


def facts(checkpoint: "Checkpoint", share: float | None = None) -> str:
    parts = [_FORMATS.get(checkpoint.format, checkpoint.format), in_bytes(checkpoint.size)]
    if checkpoint.tensors:
        parts.append(counted(len(checkpoint.tensors), "tensor"))
    if checkpoint.parameter_count:
        parts.append(f"{in_parameters(checkpoint.parameter_count)} parameters")
    return " · ".join(parts if share is None else [*parts, f"{in_percent(share)} would load"])
