"""torch.save since torch 1.6: a zip that holds data.pkl and one record for each storage."""

from dataclasses import replace

from ..base.findings import Finding, Refusal, Topic
from ..core.checkpoint import Checkpoint
from .damage import fixed_by_export, with_cut, with_finding
from .pickles.plain import Notes
from .pickles.verdict import pickled_checkpoint
from .source import Archive, Open
from .torch_pickles import read_zipped, torch_root

NO_DIRECTORY = "RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central directory"


def matches(archive: Archive) -> bool:
    root = torch_root(archive)
    if root is None:
        return False
    inner = archive.under(root)
    return archive.cut or "version" in inner or ".data/version" in inner or any(n.startswith("data/") for n in inner)


def read(archive: Archive, _: Open) -> Checkpoint:
    notes, inner = Notes(), records(archive)
    return finished(archive, pickled_checkpoint("torch-zip", read_zipped(inner, notes), notes))


def records(archive: Archive) -> Archive:
    """The archive from its root folder, once its pickle has been found sound: a flipped bit there can change a name."""
    inner = archive.under(torch_root(archive) or "")
    if not all(checksum.holds() for checksum in inner.members["data.pkl"].checksums):
        detail = "Its names and shapes cannot be trusted. Fetch or save the file again."
        raise Refusal.of("checksum", "The file's index (data.pkl) fails its checksum", detail, topic=Topic.VALUES)
    return inner


def finished(archive: Archive, checkpoint: Checkpoint) -> Checkpoint:
    """Adds what is wrong with the container itself."""
    root = torch_root(archive) or ""
    checkpoint = with_cut(replace(checkpoint, pickled=archive.blob), archive.cut, symptom=NO_DIRECTORY)
    astray = any(not name.startswith(f"{root}/") for name in archive)
    versioned = f"{root}/version" in archive or f"{root}/.data/version" in archive
    if archive.kind != "zip" or (not archive.cut and (astray or "/" in root or not versioned)):
        detail = "torch.load needs one zip, with all of its records in a single top folder."
        return with_finding(
            checkpoint,
            fixed_by_export("wrapped", "A torch file that was unpacked", detail, "Repack", topic=Topic.PACKING),
        )
    if any(name.startswith(f"{root}/data/") for name in archive.compressed):
        detail = "It loads, but with mmap=True torch returns wrong values without an error. An export mends that."
        return with_finding(checkpoint, Finding("recompressed", "warning", "Zipped again, with compression", detail))
    return checkpoint
