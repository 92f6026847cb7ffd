"""Reads torch.distributed.checkpoint, whose .metadata says where in the ranks' files each piece of a tensor lies."""

import re
from collections.abc import Iterator
from typing import Any

from ...base.findings import Refusal
from ...base.progress import cancellable
from ...base.wording import short_list
from ...core.checkpoint import Checkpoint
from ...core.dtypes import DTYPES
from ...core.names import natural_order
from ...core.tensor import Tensor
from ...core.tree import Symbol
from ..damage import lost_names, not_a_checkpoint, with_loss
from ..pickles.machine import unpickle
from ..pickles.notes import Notes
from ..pickles.verdict import pickled_checkpoint
from ..reader import FolderReader
from ..source import Archive, Open, Source
from ..torch.torch_pickles import converter, nested, no_storages
from ..unknown_types import of_unknown_type
from .rank_shards import FORMAT
from .tiles import Tile, tiled

RANK_METADATA = re.compile(r"__\d+\.metadata")  # saved with use_collectives=False


def matches(archive: Archive) -> bool:
    return ".metadata" in archive or any(name.endswith(".distcp") and "/" not in name for name in archive)


def is_ranks_file(source: Source) -> bool:
    """Recognises one rank's file by its name. By its content, a row of torch zips, it would pass for a damaged zip."""
    return source.name.endswith(".distcp")


def read(archive: Archive, _: Open) -> Checkpoint:
    per_rank = sorted(filter(RANK_METADATA.fullmatch, archive), key=natural_order)
    indexes = [".metadata"] if ".metadata" in archive else per_rank
    if not indexes:
        detail = "Only it has the names and shapes. The save did not finish, or a copy left hidden files out."
        raise Refusal.of("missing-shard", "The hidden file .metadata is missing", detail)
    pieces = _Pieces(archive)
    for name in indexes:
        pieces.read_index(name)
    tree: dict[Any, Any] = {}
    for name, entry in pieces.entries.items():
        values = pieces.values.get(name, [])
        if "size" not in entry and not values:
            continue
        *route, last = pieces.routes.get(name, (name,))
        branch = tree
        for key in route:
            branch = branch.setdefault(key, {})
        branch[last] = _tensor(entry, values) if "size" in entry else values[0][1]
    notes = pieces.notes
    notes.tensors.clear()  # they live on in the joined tensors
    notes.left_behind |= dict(pieces.other_copies())
    # Its own loader is not the default torch.load.
    notes.names.clear()
    notes.opcodes.clear()
    checkpoint = pickled_checkpoint(FORMAT.name, _with_lists(tree), notes)
    if pieces.absent or lost_names(checkpoint, "missing-shard"):
        title = f"A rank's file is missing or short: {short_list(sorted(pieces.absent))}".removesuffix(": ")
        checkpoint = with_loss(checkpoint, "missing-shard", title)
    return checkpoint


class _Pieces:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.notes = Notes()
        self.entries: dict[str, Any] = {}
        self.routes: dict[str, Any] = {}
        self.values: dict[str, list[tuple[Any, Any]]] = {}  # each with its corner
        self.absent: set[str] = set()

    def read_index(self, name: str) -> None:
        own = Notes()
        loaded = unpickle(self.archive[name])
        reader = converter(own, no_storages)
        metadata = reader.plain(loaded)
        self.notes.dangerous |= own.dangerous
        self.entries |= metadata["state_dict_metadata"]
        self.routes |= metadata.get("planner_data") or {}
        # Its keys are objects, which the plain form does not keep.
        (places,) = (value for key, value in loaded.value.state.pairs if key == "storage_data")
        for index, place in cancellable(places.pairs):
            self._read_piece(reader.item(index), reader.item(place))

    def _read_piece(self, index: dict[str, Any], place: dict[str, Any]) -> None:
        file = self.archive.get(place["relative_path"])
        if file is None or place["offset"] + place["length"] > file.size:
            self.absent.add(place["relative_path"])
            return
        if encodings := place.get("transform_descriptors"):
            title = f"The distributed checkpoint's pieces are encoded ({short_list(encodings)})"
            raise not_a_checkpoint(title, "Load it with torch, and save it without that extension.")
        value = nested(file.part(place["offset"], place["length"]), self.notes)
        self.values.setdefault(index["fqn"], []).append((index.get("offset"), value))

    def other_copies(self) -> Iterator[tuple[str, Any]]:
        """Ranks that save apart each write the tensors that are not sharded. Running statistics may then differ."""
        for name, values in self.values.items():
            first: dict[Any, Any] = {}
            for number, (corner, value) in enumerate(values):
                kept = first.setdefault(tuple(corner or ()), value)
                if kept is not value and _crcs(kept) != _crcs(value):
                    yield f"{name} (copy {number})", value


def _crcs(value: Any) -> list[int]:
    return [checksum.expected for checksum in value.checksums] if isinstance(value, Tensor) else []


def _tensor(entry: dict[str, Any], pieces: list[tuple[Any, Tensor]]) -> Tensor:
    properties = entry["properties"]
    dtype = properties["state"][0] if "state" in properties else properties["dtype"]
    shape = tuple(entry["size"])
    if not isinstance(dtype, Symbol):
        return of_unknown_type(str(dtype), shape)
    return tiled(DTYPES[dtype.name], shape, [Tile(tuple(corner), tensor) for corner, tensor in pieces])


def _with_lists(tree: Any) -> Any:
    """Turns dicts with numbered keys back into the lists that the planner flattened."""
    if type(tree) is not dict:
        return tree
    inner = {key: _with_lists(value) for key, value in tree.items()}
    return [inner[i] for i in range(len(inner))] if inner and inner.keys() == set(range(len(inner))) else inner


READER = FolderReader(matches, read, formats=(FORMAT,))
