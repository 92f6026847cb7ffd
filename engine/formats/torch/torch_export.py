"""Reads what torch.export.save writes (.pt2), which is raw records that JSON describes."""

import re
from dataclasses import replace
from typing import Any

from ...base.findings import Topic
from ...core.blobs import Absent
from ...core.checkpoint import Checkpoint
from ...core.dtypes import DTYPES
from ...core.tree import StateDict
from ..containers.members import unread_members, with_left_out
from ..custom_operators import with_custom_operators
from ..damage import with_cut
from ..pickles.notes import Notes
from ..pickles.torch_values import Storage, tensor_in
from ..pickles.verdict import pickled_checkpoint
from ..reader import ArchiveReader, Format
from ..source import Archive, Open, small
from ..unknown_types import of_unknown_type
from .torch_pickles import nested

FORMAT = Format("torch-export", "torch.export", loader="torch.export.load", suffixes=(".pt2", ".pt", ".pth"))
# torch._export.serde.schema.ScalarType
SCALAR_TYPES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"], 1)),
    **dict(enumerate(["complex32", "complex64", "complex128", "bool", "bfloat16"], 9)),
    **dict(enumerate(["uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"], 28)),
    **dict(enumerate(["float8_e8m0fnu", "uint32", "uint64"], 33)),
}
_MARKS = ("archive_format", "serialized_state_dict.pt", "data/weights/model_weights_config.json")
_OPERATOR = re.compile(rb'"target": ?"torch\.ops\.(\w+)\.(\w+)')


def _root(archive: Archive) -> str | None:
    marked = [f"/{name}" for name in archive if name.endswith(_MARKS)]
    for mark in _MARKS:
        for name in marked:
            if name.endswith(f"/{mark}"):
                return name.removesuffix(f"/{mark}")[1:]
    return None


def matches(archive: Archive) -> bool:
    return _root(archive) is not None


def read(archive: Archive, _: Open) -> Checkpoint:
    inner = archive.under(_root(archive) or "")
    notes = Notes()
    programs = _programs(inner.under("data/weights"), notes)
    if "serialized_state_dict.pt" in inner:  # before torch 2.8
        programs["model"] = nested(inner["serialized_state_dict.pt"], notes)
    if not programs and archive.cut:
        raise EOFError
    notes.left_behind["(constants)"] = _programs(inner.under("data/constants"), notes)
    tree = next(iter(programs.values())) if len(programs) == 1 else programs
    checkpoint = pickled_checkpoint(FORMAT.name, tree, notes)
    # torch.export.load is its loader, so what torch.load would refuse is beside the point.
    findings = tuple(f for f in checkpoint.findings if f.topic is not Topic.OBJECTS or not f.is_safe_to_fix)
    graphs = [name for name in inner if name.startswith("models/") or name == "serialized_exported_program.json"]
    operators = [b"::".join(found).decode() for name in graphs for found in _OPERATOR.findall(small(inner[name]))]
    checkpoint = with_custom_operators(replace(checkpoint, findings=findings), operators)
    others = [name for name in unread_members(inner) if name.startswith(("data/", "extra/"))]
    checkpoint = with_left_out(checkpoint, [*graphs, *others], "An export holds the weights, and not the program")
    return with_cut(checkpoint, archive.cut)


def _programs(folder: Archive, notes: Notes) -> dict[str, Any]:
    configs = [name for name in folder if name.endswith("_config.json")]
    if not configs:  # torch 2.8
        return {name.removesuffix(".pt"): nested(folder[name], notes) for name in folder if name.endswith(".pt")}
    return {
        name.rsplit("_", 2)[0]: StateDict((k, _value(folder, v, notes)) for k, v in folder.json(name)["config"].items())
        for name in configs
    }


def _value(folder: Archive, entry: dict[str, Any], notes: Notes) -> Any:
    member = folder.members.get(entry["path_name"])
    if entry["use_pickle"]:
        return nested(folder[entry["path_name"]], notes)
    meta = entry["tensor_meta"]
    device = ":".join(str(part) for part in (meta["device"]["type"], meta["device"].get("index")) if part is not None)
    data, checksums = (member.blob, member.checksums) if member else (Absent(0), ())
    sizes, strides = ([size["as_int"] for size in meta[field]] for field in ("sizes", "strides"))
    if meta["dtype"] not in SCALAR_TYPES:
        return of_unknown_type(f"torch.export type {meta['dtype']}", tuple(sizes))
    storage = Storage(DTYPES[SCALAR_TYPES[meta["dtype"]]], data, device, checksums)
    return tensor_in(storage, meta["storage_offset"]["as_int"], sizes, strides)


READER = ArchiveReader(matches, read, formats=(FORMAT,))
