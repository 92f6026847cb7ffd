"""Reads what torch.save wrote before torch 1.6: five pickles in a row, and then the storages."""

from ...core.checkpoint import Checkpoint
from ..containers.members import with_trailing_bytes
from ..damage import with_cut
from ..pickles.notes import Notes
from ..pickles.torch_values import Storage
from ..pickles.verdict import pickled_checkpoint
from ..reader import FileReader, Format
from ..source import Source
from .torch_pickles import is_legacy, read_legacy

FORMAT = Format("torch-legacy", "PyTorch (legacy)", loader="torch.load", suffixes=(".pt", ".pth"))


def matches(source: Source) -> bool:
    return is_legacy(source.head)


def read(source: Source) -> Checkpoint:
    notes = Notes()
    tree, end = read_legacy(source.blob, notes)
    tree = tree.whole() if isinstance(tree, Storage) else tree
    checkpoint = pickled_checkpoint(FORMAT.name, tree, notes, pickled=source.blob)
    checkpoint = with_trailing_bytes(checkpoint, source.blob, end)
    return with_cut(checkpoint, symptom="RuntimeError: unexpected EOF. The file might be corrupted.")


READER = FileReader(matches, read, formats=(FORMAT,))
