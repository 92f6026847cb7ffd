"""Findings about values that a file promises and does not hold."""

from dataclasses import replace

from ..blobs import Absent, Blob
from ..checkpoint import Checkpoint
from ..edits.whole import Resolve
from ..findings import Finding, Fix
from ..wording import counted, some

FETCH_AGAIN = "Only a complete copy can restore them: fetch or save the file again."


def ends_in_zeros(blob: Blob) -> bool:
    """A download that stopped in a preallocated file leaves zeros, which may begin inside the last whole record."""
    return blob.size > 0 and not any(blob.peek(blob.size - 1, 1))


def lost_names(checkpoint: Checkpoint, code: str) -> tuple[str, ...]:
    tensors = checkpoint.tensors.items()
    return tuple(name for name, tensor in tensors if isinstance(tensor.data, Absent) and tensor.data.code == code)


def with_loss(checkpoint: Checkpoint, code: str, title: str, detail: str = "", symptom: str = "") -> Checkpoint:
    """Adds a finding that lists the tensors lost for the reason `code`, and offers to keep the others."""
    lost = lost_names(checkpoint, code)
    whole = sum(not tensor.is_absent for tensor in checkpoint.tensors.values())
    loss = f"Lost: {counted(len(lost), 'tensor')} ({some(lost)}). {FETCH_AGAIN}" if lost else ""
    detail = " ".join(filter(None, [detail, loss, f"Whole: {counted(whole, 'tensor')}."]))
    fix = Fix("Keep the whole tensors", (Resolve(code),), "review", "lossy" if lost else "lossless", lost)
    finding = Finding(code, "error", title, detail, lost, fix if whole else None, symptom=symptom)
    return replace(checkpoint, findings=(finding, *(f for f in checkpoint.findings if f.code != code)))


def with_cut(checkpoint: Checkpoint, cut: bool = False, detail: str = "", symptom: str = "") -> Checkpoint:
    if not cut and not lost_names(checkpoint, "truncated"):
        return checkpoint
    return with_loss(checkpoint, "truncated", "The file is cut short or has a gap", detail, symptom)


def with_finding(checkpoint: Checkpoint, finding: Finding) -> Checkpoint:
    return replace(checkpoint, findings=(*checkpoint.findings, finding))


def mended_by_export(code: str, title: str, detail: str, action: str, symptom: str = "") -> Finding:
    """A fault of the container, which is gone as soon as the tensors are written anew."""
    return Finding(code, "error", title, detail, fix=Fix(action, (Resolve(code),)), symptom=symptom)
