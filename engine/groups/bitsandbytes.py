"""Decodes the schemes of bitsandbytes: nf4 and fp4, with or without double quantization, and LLM.int8()."""

import json
import math
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

from ..base.lazy_numpy import Array, np
from ..core.dtypes import DTYPES
from ..core.names import child, leaf, parent
from ..core.tensor import Tensor, computed
from .group import Incomplete, StateIndex, Undecodable, WeightGroup, require
from .rows import FLOAT32, by_rows, read_rows

TABLES = ("absmax", "quant_map", "nested_absmax", "nested_quant_map")
LONGEST_STATE = 1 << 12


def find(index: StateIndex) -> Iterator[WeightGroup]:
    for marker in index.named("bitsandbytes__nf4", "bitsandbytes__fp4"):
        key = parent(parent(marker))
        pieces = index.present([key, *(child(key, name) for name in TABLES), marker])
        scheme = leaf(marker).replace("__", " ")
        yield WeightGroup(key, scheme, pieces, partial(_four_bit, key, marker, pieces))
    for marker in index.named("SCB"):
        layer = parent(marker)
        pieces = index.in_layer(layer, "weight", "SCB", "weight_format")
        yield WeightGroup(child(layer, "weight"), "bitsandbytes int8", pieces, partial(_eight_bit, layer, pieces))


def _four_bit(key: str, marker: str, pieces: Mapping[str, Tensor]) -> dict[str, Tensor]:
    state = _quant_state(pieces[marker])
    tables = {name: pieces[child(key, name)] for name in TABLES if child(key, name) in pieces}
    is_nested = "nested_blocksize" in state
    if key not in pieces or tables.keys() != set(TABLES if is_nested else TABLES[:2]):
        raise Incomplete("some of its pieces are missing")
    shape, block = tuple(state["shape"]), state["blocksize"]
    packed, absmax = pieces[key], tables["absmax"]  # the packed bytes may be labelled as floats, for FSDP
    count = math.prod(shape)
    require(packed.data.size == -(-count // 2) and absmax.count == -(-count // block))
    require(tables["quant_map"].count == 16)
    require(absmax.dtype.name == "uint8" if is_nested else absmax.dtype.kind == "float")
    if is_nested:
        require(tables["nested_quant_map"].count == 256)
        require(tables["nested_absmax"].count == -(-absmax.count // state["nested_blocksize"]))

    def scales(first: int, last: int) -> Array:
        if not is_nested:
            return absmax.values(first, last)
        codes = tables["nested_quant_map"].values()[absmax.values(first, last)]
        outer = _spread(tables["nested_absmax"].values, state["nested_blocksize"], first, last)
        restored: Array = codes * outer + np.float32(state["nested_offset"])
        return restored

    @cache
    def pairs() -> Array:
        """Returns the two values of each possible byte as one 64-bit word. The high half of a byte comes first."""
        code = tables["quant_map"].values().astype(np.float32)
        return np.stack([np.repeat(code, 16), np.tile(code, 16)], -1).view(np.uint64).ravel()

    def make(start: int, stop: int) -> Array:
        # Whole blocks are decoded, so that each scale can be broadcast over its block.
        first, last = start // block, -(-stop // block)
        begin, end = first * block, last * block
        octets = packed.data.peek(begin // 2, -(-end // 2) - begin // 2).ljust(-(-end // 2) - begin // 2, b"\0")
        values = pairs().take(np.frombuffer(octets, np.uint8), mode="wrap").view(np.float32)
        blocks: Array = values[begin % 2 :][: end - begin].reshape(-1, block)
        blocks *= scales(first, last)[:, None]
        return blocks.ravel()[start - begin : stop - begin]

    return {key: Tensor(FLOAT32, shape, computed(FLOAT32, shape, make))}


def _spread(read: Any, block: int, start: int, stop: int) -> Array:
    """Returns the value of its block for each position in the range."""
    first = start // block
    return np.repeat(read(first, -(-stop // block)), block)[start - first * block :][: stop - start]


def _quant_state(tensor: Tensor) -> dict[str, Any]:
    """Reads the settings of one weight, which are JSON kept as a tensor of bytes."""
    try:
        state: dict[str, Any] = json.loads(tensor.data.peek(0, LONGEST_STATE))
        blocks = [state["blocksize"], state.get("nested_blocksize", 1)]
        are_sizes = all(type(size) is int and size > 0 for size in (*state["shape"], *blocks))
        if are_sizes and max(blocks) <= 1 << 16 and len(state["shape"]) <= 8:
            if "nested_blocksize" in state:
                state["nested_offset"] = float(state["nested_offset"])
            return state
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise Undecodable("its quant_state cannot be read")


def _eight_bit(layer: str, pieces: Mapping[str, Tensor]) -> dict[str, Tensor]:
    key = child(layer, "weight")
    if key not in pieces:
        raise Incomplete("its integers are missing")
    integers, absmax, layout = pieces[key], pieces[child(layer, "SCB")], pieces.get(child(layer, "weight_format"))
    require(integers.dtype == DTYPES["int8"] and len(integers.shape) == 2 and absmax.shape == integers.shape[:1])
    is_row_major = layout is None or (layout.count == 1 and layout.dtype.kind == "int" and not layout.values()[0])
    require(is_row_major, "it is tiled for one kind of GPU")

    def make(start: int, stop: int) -> Array:
        scales = absmax.values(start, stop).astype(np.float32)[:, None]
        weight: Array = read_rows(integers, start, stop) * scales * np.float32(1 / 127)
        return weight

    return {key: by_rows(integers.shape, make)}
