"""Stacks a mixture's experts, which a file holds one by one and transformers' models hold as one tensor."""

import math
import re
from collections.abc import Iterator, Mapping

from ...base.edit import Edit
from ...base.findings import Finding, Fix, Topic
from ...base.wording import counted
from ...core.names import parent, pattern
from ...core.shape import Shape
from ...edits.layout import Fuse, Reshape
from ..check import Check, Stage, has_target
from ..context import CheckContext

CODES: dict[str, str] = {}  # its findings are renamed-keys
# For each stacked tensor, the matrices of one expert that lie in it, in their order. There are two spellings.
STACKS = {
    "gate_up_proj": (("gate_proj", "up_proj"), ("w1", "w3")),
    "down_proj": (("down_proj",), ("w2",)),
}
_STACKED = re.compile(rf"(.+)\.experts\.({'|'.join(STACKS)})")
_ONE_EXPERT = re.compile(r"(.+)\.experts\.0\.\w+\.weight")


def check(context: CheckContext) -> Iterator[Finding]:
    if not context.target:
        return
    shapes = context.checkpoint.weights.shapes
    # The mixture may have another name, such as block_sparse_moe for mlp, in a block of the same name.
    mixtures = {match[1] for match in map(_ONE_EXPERT.fullmatch, context.fit.unexpected) if match}
    by_block = {parent(mixture): mixture for mixture in mixtures}
    stacks: dict[str, list[str]] = {}
    for match in filter(None, map(_STACKED.fullmatch, context.fit.missing)):
        mixture = match[1] if match[1] in mixtures else by_block.get(parent(match[1]))
        wanted = context.target.slots[match[0]].shape
        if mixture and wanted and (parts := _parts(shapes, mixture, match[2], wanted)):
            stacks[match[0]] = parts
    if not stacks:
        return
    edits: list[Edit] = []
    for key, parts in stacks.items():
        edits += [Fuse(parts, key), Reshape(key, context.target.slots[key].shape or ())]
    evidence = tuple(dict.fromkeys(f"{pattern(part)} → {pattern(key)}" for key in stacks for part in stacks[key]))
    yield Finding(
        "renamed-keys",
        "error",
        f"The model stacks its experts into {counted(len(stacks), 'tensor')}",
        "The file holds them one by one, as save_pretrained writes them. from_pretrained stacks them in the same way.",
        tuple(part for parts in stacks.values() for part in parts),
        Fix("Stack the experts", tuple(edits), "review", evidence=evidence),
        topic=Topic.KEYS,
        is_faithful=True,
        moves_tensors=True,
        assumes_target=True,
    )


def _parts(shapes: Mapping[str, Shape | None], mixture: str, stack: str, wanted: Shape) -> list[str]:
    """Returns the file's keys that make up a tensor of shape (experts, rows, columns), if they do so exactly."""
    for matrices in STACKS[stack]:
        keys = [f"{mixture}.experts.{expert}.{matrix}.weight" for expert in range(wanted[0]) for matrix in matrices]
        sizes = {shapes.get(key) for key in keys}
        size = sizes.pop() if len(sizes) == 1 else None
        if size and size[1:] == wanted[2:] and math.prod(size) * len(keys) == math.prod(wanted):
            return keys
    return []


CHECK = Check("stacked_experts", check, Stage.REPAIRS, CODES, applies=has_target, after=("quantized",))
