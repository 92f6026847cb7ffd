"""Makes the findings about values that a file promises and does not hold."""

from dataclasses import replace

from ..base.findings import Finding, Fix, Refusal, Topic
from ..base.wording import counted, short_list
from ..core.blobs import CHUNK, Absent, Blob
from ..core.checkpoint import Checkpoint
from ..core.tensor import Tensor
from ..core.tree import tensors_in
from ..edits.whole import Resolve

FETCH_AGAIN = "Only a complete copy can restore them: fetch or save the file again."


def ends_in_zeros(blob: Blob) -> bool:
    """Returns whether the last byte is zero, as when a download stopped inside the last whole record."""
    return blob.size > 0 and not any(blob.peek(blob.size - 1, 1))


def require_binary_transfer(blob: Blob, expected_size: int) -> None:
    """Refuses a file that is too long because a transfer in text mode put a carriage return before each line feed."""
    if blob.size <= expected_size:
        return
    sample = blob.peek(max(expected_size - CHUNK, 0), CHUNK)
    if b"\n" in sample and sample.count(b"\n") == sample.count(b"\r\n"):
        detail = (
            "Its line ends were converted, as FTP in text mode and Git's autocrlf do. That adds bytes among the values "
            "and shifts all that follow. Fetch it again in binary mode."
        )
        raise Refusal.of("damaged", "The file was changed as if it were text", detail)


def any_absent(tensors: list[Tensor]) -> bool:
    return Absent in {type(tensor.data) for tensor in tensors}


def lost_names(checkpoint: Checkpoint, code: str) -> tuple[str, ...]:
    if not any_absent(tensors_in([checkpoint.tree, checkpoint.left_behind])):
        return ()  # as nearly always, and without the cost of naming each tensor
    tensors = checkpoint.tensors.items()
    return tuple(name for name, tensor in tensors if isinstance(tensor.data, Absent) and tensor.data.code == code)


def with_loss(
    checkpoint: Checkpoint,
    code: str,
    title: str,
    detail: str = "",
    symptom: str = "",
    topic: Topic = Topic.OTHER,
    advice: str = FETCH_AGAIN,
) -> Checkpoint:
    """Adds a finding that lists the tensors lost for the reason `code`, and offers to keep the others."""
    lost = lost_names(checkpoint, code)
    whole = sum(not tensor.is_absent for tensor in checkpoint.tensors.values())
    loss = f"The values of {counted(len(lost), 'tensor')} are lost ({short_list(lost)}). {advice}" if lost else ""
    detail = " ".join(filter(None, [detail, loss, f"That leaves {counted(whole, 'whole tensor')}."]))
    action = f"Recover {whole:,} of {whole + len(lost):,} tensors" if lost else "Keep the whole tensors"
    fix = Fix(action, (Resolve(code),), "review", "lossy" if lost else "lossless", lost)
    finding = Finding(
        code, "error", title, detail, lost, fix if whole else None, symptom=symptom, topic=topic, loses_tensors=True
    )
    return replace(checkpoint, findings=(finding, *(f for f in checkpoint.findings if f.code != code)))


def with_cut(checkpoint: Checkpoint, cut: bool = False, detail: str = "", symptom: str = "") -> Checkpoint:
    if not cut and not lost_names(checkpoint, "truncated"):
        return checkpoint
    return with_loss(checkpoint, "truncated", "The file is cut short or has a gap", detail, symptom, Topic.CUT)


def with_finding(checkpoint: Checkpoint, finding: Finding) -> Checkpoint:
    return replace(checkpoint, findings=(*checkpoint.findings, finding))


def fixed_by_export(
    code: str, title: str, detail: str, action: str, symptom: str = "", topic: Topic = Topic.OTHER
) -> Finding:
    """Returns a finding about the container, whose fault is gone as soon as the tensors are written anew."""
    return Finding(
        code, "error", title, detail, fix=Fix(action, (Resolve(code),)), symptom=symptom, topic=topic, is_faithful=True
    )


def untrusted_index(index: str) -> Refusal:
    detail = "Its names and shapes cannot be trusted. Fetch or save the file again."
    return Refusal.of("checksum", f"{index} fails its checksum", detail, topic=Topic.VALUES)


def not_a_checkpoint(title: str, detail: str = "", code: str = "not-a-checkpoint") -> Refusal:
    return Refusal.of(code, title, detail, topic=Topic.NO_CHECKPOINT)
