"""torch.distributed.checkpoint: .metadata says where in the ranks' files each piece of each tensor lies."""

import math
from typing import Any

from ..base.progress import cancellable
from ..base.wording import short_list
from ..core.blobs import Absent
from ..core.checkpoint import Checkpoint
from ..core.dtypes import DTYPES
from ..core.strides import Mosaic
from ..core.tensor import Tensor, byte_count
from .damage import with_loss
from .pickles.machine import unpickle
from .pickles.plain import Notes
from .pickles.verdict import pickled_checkpoint
from .source import Archive, Open
from .torch_pickles import converter, nested, no_storages


def matches(archive: Archive) -> bool:
    return ".metadata" in archive or any(name.endswith(".distcp") and "/" not in name for name in archive)


def read(archive: Archive, _: Open) -> Checkpoint:
    if ".metadata" not in archive:
        raise FileNotFoundError("the hidden file .metadata is missing; the save did not finish, or a copy left it out")
    own, notes = Notes(), Notes()
    loaded, reader = unpickle(archive[".metadata"]), converter(own, no_storages)
    metadata = reader.plain(loaded)
    pieces: dict[str, list[tuple[Any, Any]]] = {}
    absent = set()
    # Its keys are objects, which the plain form does not keep.
    (places,) = (value for key, value in loaded.value.state.pairs if key == "storage_data")
    for index, place in cancellable((reader.item(key), reader.item(value)) for key, value in places.pairs):
        file, end = archive.get(place["relative_path"]), place["offset"] + place["length"]
        if file is None or end > file.size:
            absent.add(place["relative_path"])
        elif place.get("transform_descriptors"):
            raise ValueError(f"its pieces are encoded ({short_list(place['transform_descriptors'])})")
        else:
            value = nested(file.part(place["offset"], place["length"]), notes)
            pieces.setdefault(index["fqn"], []).append((index.get("offset"), value))
    tree: dict[Any, Any] = {}
    for name, entry in metadata["state_dict_metadata"].items():
        if "size" in entry or name in pieces:
            *route, last = (metadata.get("planner_data") or {}).get(name, (name,))
            branch = tree
            for key in route:
                branch = branch.setdefault(key, {})
            branch[last] = _tensor(entry, pieces.get(name, [])) if "size" in entry else pieces[name][0][1]
    notes.dangerous |= own.dangerous
    notes.names, notes.opcodes = set(), set()  # its own loader is not the default torch.load
    checkpoint = pickled_checkpoint("torch-distributed", _with_lists(tree), notes)
    if absent or any(tensor.is_absent for tensor in checkpoint.tensors.values()):
        checkpoint = with_loss(
            checkpoint, "missing-shard", f"A rank's file is missing or short: {short_list(sorted(absent))}"
        )
    return checkpoint


def _tensor(entry: dict[str, Any], pieces: list[tuple[Any, Tensor]]) -> Tensor:
    properties, shape = entry["properties"], tuple(entry["size"])
    dtype = DTYPES[(properties["state"][0] if "state" in properties else properties["dtype"]).name]
    tensors = [tensor for _, tensor in pieces]
    whole = all(isinstance(t, Tensor) and not t.is_absent and t.dtype == dtype for t in tensors)
    if not whole or sum(tensor.count for tensor in tensors) != math.prod(shape):
        return Tensor(dtype, shape, Absent(byte_count(dtype, shape), "missing-shard"))
    tiles = [(tuple(corner), tensor.shape, tensor.data) for corner, tensor in pieces]
    data = tensors[0].data if len(tensors) == 1 else Mosaic(dtype.size, shape, tiles)
    return Tensor(dtype, shape, data, checksums=tuple(c for tensor in tensors for c in tensor.checksums))


def _with_lists(tree: Any) -> Any:
    """The planner names a list's items by number, and a dict's by text."""
    if type(tree) is not dict:
        return tree
    inner = {key: _with_lists(value) for key, value in tree.items()}
    return [inner[i] for i in range(len(inner))] if inner and inner.keys() == set(range(len(inner))) else inner
