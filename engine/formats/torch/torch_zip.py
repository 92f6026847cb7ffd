"""Reads what torch.save writes since torch 1.6: a zip that holds data.pkl and one record for each storage."""

import re
from dataclasses import replace

from ...base.findings import Finding, Topic
from ...core.checkpoint import Checkpoint
from ..containers.members import unread_members, with_left_out
from ..damage import fixed_by_export, with_cut, with_finding
from ..pickles.notes import Notes
from ..pickles.verdict import pickled_checkpoint
from ..reader import ArchiveReader, Format
from ..source import Archive, Open
from .torch_pickles import read_zipped, torch_root

FORMAT = Format("torch-zip", "PyTorch", loader="torch.load", suffixes=(".pt", ".pth"))
NO_DIRECTORY = "RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central directory"
# Records about the container or its code, which mean nothing without them.
BOOKKEEPING = re.compile(
    r"(.*/)?(version|byteorder|\.format_version|\.storage_alignment|serialization_id|.*\.debug_pkl|traced_inputs.*)"
)


def matches(archive: Archive) -> bool:
    root = torch_root(archive)
    if root is None:
        return False
    if archive.cut or _is_versioned(archive, root):
        return True
    return any(name.startswith("data/") for name in archive.under(root))


def _is_versioned(archive: Archive, root: str) -> bool:
    return any(f"{root}/{name}".lstrip("/") in archive for name in ("version", ".data/version"))


def read(archive: Archive, _: Open) -> Checkpoint:
    notes = Notes()
    return finished(archive, pickled_checkpoint(FORMAT.name, read_zipped(records(archive), notes), notes))


def records(archive: Archive) -> Archive:
    return archive.under(torch_root(archive) or "")


def finished(archive: Archive, checkpoint: Checkpoint) -> Checkpoint:
    """Adds what is wrong with the container itself, and what else it holds."""
    root = torch_root(archive) or ""
    others = [name for name in unread_members(archive) if not BOOKKEEPING.fullmatch(name)]
    checkpoint = with_left_out(checkpoint, others, "It is a record of the zip that no tensor uses")
    checkpoint = with_cut(replace(checkpoint, pickled=archive.blob), archive.cut, symptom=NO_DIRECTORY)
    folder = f"{root}/"
    in_one_folder = "/" not in root and all(name.startswith(folder) for name in archive)
    is_loadable = in_one_folder and _is_versioned(archive, root)
    if archive.kind != "zip" or not (archive.cut or is_loadable):
        detail = "torch.load needs one zip, with all of its records in a single top folder."
        return with_finding(
            checkpoint,
            fixed_by_export("wrapped", "The torch file was unpacked", detail, "Repack", topic=Topic.PACKING),
        )
    if any(name.startswith(f"{root}/data/") for name in archive.compressed):
        detail = "It loads, but with mmap=True torch returns wrong values without an error. An export mends that."
        return with_finding(
            checkpoint, Finding("recompressed", "warning", "The file was zipped again with compression", detail)
        )
    return checkpoint


READER = ArchiveReader(matches, read, formats=(FORMAT,))
