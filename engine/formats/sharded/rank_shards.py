"""Reads torch.distributed.checkpoint in safetensors, where each rank writes its slices and notes where they start."""

import json
import math
import re
from dataclasses import replace

from ...base.findings import Finding, Refusal, Topic
from ...base.wording import counted, short_list
from ...core.checkpoint import Checkpoint
from ...core.shape import Shape
from ...core.tensor import Tensor
from ...core.tree import StateDict
from ..damage import lost_names, with_finding, with_loss
from ..reader import FolderReader, Format
from ..source import Archive, Open, Source, member_source
from .tiles import Tile, tiled

FORMAT = Format("torch-distributed", "PyTorch distributed checkpoint", loader="torch.distributed.checkpoint.load")
FILE = re.compile(r"shard-(\d{5})-model-\d{5}-of-\d{5}\.safetensors")
SHARDING = "DCP_SHARDING_INFO"


def matches(archive: Archive) -> bool:
    return any(FILE.fullmatch(name) for name in archive)


def read(archive: Archive, open_source: Open) -> Checkpoint:
    files = {name: int(match[1]) for name in sorted(archive) if (match := FILE.fullmatch(name))}
    tiles: dict[str, list[Tile]] = {}
    for name in files:
        shard = open_source(member_source(archive, name))
        if faults := [f for f in shard.findings_except(Topic.PIECE) if f.severity == "error"]:
            raise Refusal.of("missing-shard", f"{name}: {faults[0].title}", "Every rank holds a part of the weights.")
        corners = _corners(shard)
        for key, tensor in shard.tree.items():
            tiles.setdefault(key, []).append(Tile(corners.get(key) or (0,) * len(tensor.shape), tensor))
    state = StateDict((key, _joined(parts)) for key, parts in tiles.items())
    checkpoint = Checkpoint(FORMAT.name, state)
    ranks = set(files.values())
    if lost_names(checkpoint, "missing-shard"):
        absent = [f"shard-{rank:05}" for rank in range(1, max(ranks)) if rank not in ranks]
        return with_loss(checkpoint, "missing-shard", f"A rank's file is missing: {short_list(absent) or 'the last'}")
    if _layers_fit_together(state):
        return checkpoint
    title = f"The weights were joined from the files of {counted(len(ranks), 'rank')}"
    detail = "Nothing records how many there were. If the job had more, the tensors are too short: check their shapes."
    return with_finding(checkpoint, Finding("split-model", "warning", title, detail, is_caveat=True))


def _layers_fit_together(state: dict[str, Tensor]) -> bool:
    """Returns whether the shapes show that no rank is missing.

    Ranks split a weight by its outputs and keep its inputs whole. So in a whole model each input width is the output
    width of some layer, but for the model's own input. With a rank missing, the outputs are all too narrow.
    """
    matrices = [tensor.shape for tensor in state.values() if len(tensor.shape) > 1]
    inputs = {shape[1] for shape in matrices}
    unfed = inputs - {shape[0] for shape in matrices}
    return bool(inputs) and len(unfed) <= 1 and max(inputs) not in unfed


def _corners(shard: Checkpoint) -> dict[str, Shape]:
    places = json.loads(shard.metadata.get(SHARDING, "{}"))
    return {key: tuple(place["saved_offsets"]) for key, place in places.items()}


def _joined(tiles: list[Tile]) -> Tensor:
    ends = [map(sum, zip(tile.corner, tile.tensor.shape, strict=True)) for tile in tiles]
    shape = tuple(map(max, zip(*ends, strict=True)))
    return tiled(tiles[0].tensor.dtype, shape, [tile for tile in tiles if tile.tensor.count or not math.prod(shape)])


def with_rank_checked(checkpoint: Checkpoint, source: Source) -> Checkpoint:
    """Reports a rank's file that was opened by itself."""
    if SHARDING not in checkpoint.metadata:
        return checkpoint
    if not FILE.fullmatch(source.name) and not any(any(corner) for corner in _corners(checkpoint).values()):
        return replace(checkpoint, metadata={k: v for k, v in checkpoint.metadata.items() if k != SHARDING})
    return with_finding(checkpoint, one_ranks_file())


def one_ranks_file() -> Finding:
    detail = "It holds only a slice of each tensor. Open the folder with every rank's files, and they are joined."
    return Finding(
        "one-rank",
        "error",
        "The file is one rank's part of a distributed model",
        detail,
        topic=Topic.PIECE,
        stops_checks=True,
    )


READER = FolderReader(matches, read, formats=(FORMAT,))
