"""Reads safetensors. The library gives no offsets and refuses any flaw, so the header is parsed here."""

import json
from dataclasses import replace
from typing import Any

from ...base import limits
from ...base.findings import Finding, Fix
from ...base.frameworks import MINDSPORE, TORCH
from ...base.progress import cancellable
from ...base.wording import short_list
from ...core.blobs import Absent, Blob, Computed, Joined, Memory
from ...core.checkpoint import Checkpoint
from ...core.checksums import Checksum
from ...core.dtypes import BY_SAFETENSORS
from ...core.tensor import Tensor, stored
from ...edits.keys import Tie
from ..damage import fixed_by_export, lost_names, require_binary_transfer, with_cut, with_finding, with_loss
from ..reader import FileReader, Format
from ..sharded.rank_shards import with_rank_checked
from ..source import Source
from ..unknown_types import of_unknown_type

FORMAT = Format("safetensors", "safetensors", loader="safetensors.torch.load_file", suffixes=(".safetensors",))
LIBRARY_HEADER_LIMIT = 100_000_000
_ERROR = "SafetensorError: Error while deserializing header"
_MOST_ZEROS = 1 << 32  # To sum more than this many would take minutes.


def matches(source: Source) -> bool:
    length = int.from_bytes(source.head[:8], "little")
    text = source.head[8:].removeprefix(b"\xef\xbb\xbf").lstrip()
    return text.startswith(b"{") and (2 <= length <= source.blob.size or text[1:].lstrip().startswith(b'"'))


def read(source: Source) -> Checkpoint:
    length = int.from_bytes(source.head[:8], "little")
    limits.enforce(length, limits.HEADER_BYTES, "bytes in a header")
    text = source.blob.part(8, length).peek(0, length)
    # The hook lets other threads run while a long header is parsed.
    header = json.loads(text.rstrip(b"\0 "), object_hook=lambda entry: entry)
    metadata = header.pop("__metadata__", None) or {}
    limits.enforce(len(header), limits.TENSORS, "tensors")
    data = source.blob.part(8 + length, source.blob.size - 8 - length)
    tensors = {name: _tensor(entry, data) for name, entry in cancellable(header.items())}
    require_binary_transfer(data, max((entry["data_offsets"][1] for entry in header.values()), default=0))
    flaws = _flaws(text, metadata, data, sorted(tuple(entry["data_offsets"]) for entry in header.values()))
    metadata = metadata if isinstance(metadata, dict) else {"metadata": metadata}
    framework = MINDSPORE if metadata.get("format") == MINDSPORE.safetensors_tag else TORCH
    checksums = _mindspore_checksums(tensors, metadata) if framework is MINDSPORE else ()
    checkpoint = Checkpoint(FORMAT.name, tensors, metadata=metadata, checksums=checksums, framework=framework)
    checkpoint = with_rank_checked(checkpoint, source)
    checkpoint = with_cut(checkpoint, symptom=f"{_ERROR}: incomplete metadata, file not fully covered")
    if lost_names(checkpoint, "damaged"):
        checkpoint = with_loss(checkpoint, "damaged", "The header gives some tensors the wrong number of bytes")
    elif flaws:
        checkpoint = with_finding(checkpoint, _header_finding(flaws))
    # save_model keeps one name of a tied tensor, and notes the others here.
    ties = {name: kept for name, kept in metadata.items() if isinstance(kept, str) and kept in tensors}
    ties = {name: kept for name, kept in ties.items() if name not in tensors and "." in name}
    if ties:
        fix = Fix("Restore the copies", tuple(Tie(kept, name) for name, kept in ties.items()))
        finding = Finding(
            "stale-buffers",
            "info",
            "Tied copies were left out",
            f"The file does not store {short_list(ties)}.",
            tuple(ties),
            fix,
        )
        checkpoint = with_finding(replace(checkpoint, metadata=_without(metadata, ties)), finding)
    return checkpoint


def _mindspore_checksums(tensors: dict[str, Tensor], metadata: dict[str, Any]) -> tuple[Checksum, ...]:
    """Returns MindSpore's one CRC, which covers each name and then its bytes, in the order of the names."""
    if "crc_num" not in metadata or any(tensor.is_absent for tensor in tensors.values()):
        return ()
    summed = {name: _as_mindspore_sums(tensor) for name, tensor in tensors.items()}
    if any(blob.size > _MOST_ZEROS and blob is not tensors[name].data for name, blob in summed.items()):
        return ()
    parts = [part for name in sorted(tensors) for part in (Memory(name.encode()), summed[name])]
    return (Checksum(Joined(parts), int(metadata["crc_num"])),)


def _as_mindspore_sums(tensor: Tensor) -> Blob:
    """MindSpore calls bytes() on each array, which turns a single integer, such as an epoch, into that many zeros."""
    if tensor.shape or tensor.dtype.kind != "int":
        return tensor.data
    count = int.from_bytes(tensor.data.read(0, tensor.data.size), "little")
    return Computed(count, 1, lambda start, stop: bytes(stop - start))


def _without(metadata: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {key: value for key, value in metadata.items() if key not in names}


def _tensor(entry: dict[str, Any], data: Blob) -> Tensor:
    shape = tuple(entry["shape"])
    dtype = BY_SAFETENSORS.get(entry["dtype"])
    if dtype is None:
        return of_unknown_type(entry["dtype"], shape)
    if entry["dtype"] == "F4":  # counted here in values, and by torch in pairs
        shape = (*shape[:-1], shape[-1] // 2)
    start, stop = entry["data_offsets"]
    if type(start) is not int or start < 0:
        raise ValueError("an offset is not a position")
    tensor = stored(dtype, shape, data, start)
    return tensor if stop - start == tensor.data.size else replace(tensor, data=Absent(tensor.data.size, "damaged"))


def _flaws(text: bytes, metadata: Any, data: Blob, ranges: list[tuple[int, ...]]) -> dict[str, bool]:
    """Returns each flaw that the library would refuse, and whether the values are beyond doubt in spite of it."""
    flaws = {}
    reached = 0
    previous = None
    for start, stop in ranges:
        if start > reached:
            flaws["unused bytes between tensors"] = True
        elif start < reached and (start, stop) == previous:
            flaws["two names for the same bytes"] = True
        elif start < reached:
            flaws["tensors that overlap in part"] = False
        reached = max(reached, stop)
        previous = (start, stop)
    if reached < data.size:
        # Bytes added inside the data, as by a transfer in text mode, look just like bytes added after it.
        tail = data.peek(reached, 4096)
        is_padding = len(tail) < 8 or not tail.strip(b"\0 \r\n")
        flaws[f"{data.size - reached:,} stray bytes after the last tensor"] = is_padding
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        flaws["metadata that is not text"] = True
    if text.endswith(b"\0") or text.startswith(b"\xef"):
        flaws["padding that is not JSON"] = True
    if len(text) > LIBRARY_HEADER_LIMIT:
        flaws["a header over 100 MB"] = True
    return flaws


def _header_finding(flaws: dict[str, bool]) -> Finding:
    title = "The safetensors library refuses its header"
    detail = f"It has {short_list(flaws, 6)}."
    finding = fixed_by_export("bad-header", title, detail, "Rewrite the header", _ERROR)
    if all(flaws.values()) or not finding.fix:
        return finding
    doubt = "The values may be shifted or mixed up, as after a transfer in text mode. Fetch the file again if you can."
    return replace(finding, detail=f"{detail} {doubt}", fix=replace(finding.fix, safety="review", evidence=(doubt,)))


READER = FileReader(matches, read, formats=(FORMAT,))
