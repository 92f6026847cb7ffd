"""Turns the pieces of a weight into the weight, and back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..base.edit import Effect
from ..base.frozen import frozen
from ..core.architecture import Slot
from ..core.checkpoint import Checkpoint
from ..core.dtypes import DTYPES, DType
from ..core.lineage import Move, Step
from ..core.names import leaf
from ..core.tensor import Tensor
from ..core.tree import at, like, replaced
from ..core.weights import WeightSet
from ..groups.discovery import REVERSIBLE, SETTINGS_KEYS, groups_in_slots, groups_of
from ..groups.group import Undecodable, WeightGroup
from ..groups.layer import ACTIVATION_SCALES
from .base import CheckedEdit, KeyEdit, State
from .rounding import FLOATS, rounded

ONLY_FOR_QUANTIZED = "It serves only the quantized model"


class GroupEdit(CheckedEdit):
    """Changes keys as a KeyEdit does, and needs the checkpoint's config to do so."""


@frozen()
class Dequantize(GroupEdit):
    op = "dequantize"
    effect = Effect.COMPUTES
    dtype: str | None = None  # None: the width of the file's other floats
    keys: Sequence[str] | None = None  # of weights; None: all

    def without_rounding(self) -> "Dequantize":
        return replace(self, dtype="float32")

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        if self.dtype is not None and self.dtype not in FLOATS:
            raise self.misfit(f"{self.dtype} is not one of {', '.join(FLOATS)}")
        return _without_settings(dequantize(checkpoint, checkpoint.same_layout_sets, self.dtype, self.keys))


@frozen()
class Fold(GroupEdit):
    """Gives each reparametrized layer the weight that it computes in eval mode."""

    op = "fold"
    effect = Effect.COMPUTES
    keys: Sequence[str] | None = None  # of weights; None: all

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        for weights in checkpoint.same_layout_sets:
            # A piece may be reparametrized in its turn, as when weight_v is pruned.
            while groups := _chosen(groups_of(checkpoint, weights), False, self.keys):
                checkpoint = _with_weights(checkpoint, weights, groups, None)
        return checkpoint


@frozen()
class Reparametrize(KeyEdit):
    """Spells a plain weight as the pieces with these names and shapes."""

    op = "reparametrize"
    effect = Effect.COMPUTES
    key: str
    pieces: dict[str, Sequence[int]]

    def change(self, state: State) -> list[Move]:
        weight = self.tensor(state, self.key)
        groups = groups_in_slots({name: Slot(tuple(shape)) for name, shape in self.pieces.items()})
        if len(groups) != 1 or groups[0].scheme not in REVERSIBLE:
            raise self.misfit(f"{', '.join(self.pieces)} are the pieces of no known scheme")
        try:
            made = REVERSIBLE[groups[0].scheme](weight, groups[0])
        except Undecodable as error:
            raise self.misfit(f"{self.key} cannot be stored as {groups[0].scheme}: {error}") from error
        del state[self.key]
        for name, piece in made.items():
            self.put(state, name, replace(piece, checksums=weight.checksums))
        return [Move((self.key,), tuple(made))]


def dequantize(
    checkpoint: Checkpoint, sets: Iterable[WeightSet], dtype: str | None, keys: Sequence[str] | None = None
) -> Checkpoint:
    """Refuses a scheme that is not known."""
    result = checkpoint
    for weights in sets:
        if groups := _chosen(groups_of(checkpoint, weights), True, keys):
            width = DTYPES[dtype] if dtype else _usual_width(weights, groups)
            result = _with_weights(result, weights, groups, width)
    return checkpoint if result is checkpoint else _without_settings(result)


def _chosen(groups: list[WeightGroup], quantized: bool, keys: Sequence[str] | None) -> list[WeightGroup]:
    wanted = set(keys or ())
    return [group for group in groups if group.is_quantized == quantized and (keys is None or group.key in wanted)]


def _with_weights(
    checkpoint: Checkpoint, weights: WeightSet, groups: list[WeightGroup], width: DType | None
) -> Checkpoint:
    """Puts each group's weights in place of its pieces. With no `width`, each has the type of its pieces."""
    state = at(checkpoint.tree, weights.route)
    owners = {key: group for group in groups for key in group.pieces}
    made: dict[str, dict[str, Tensor]] = {}  # by the piece whose place they take
    moves = []
    for group in groups:
        if group.problem:
            raise group.refusal()
        first = next(iter(group.pieces))
        dtype = width or _width_of_pieces(group)
        made[first] = {key: rounded(key, weight, dtype) for key, weight in group.weights.items()}
        spare = tuple(key for key in group.pieces if _serves_activations(key, group))
        moves.append(Move(spare, (), reason=ONLY_FOR_QUANTIZED))
        moves.append(Move(tuple(key for key in group.pieces if key not in spare), tuple(group.weights)))
    plain: State = {}
    for key, value in state.items():
        plain.update(made.get(key, {}) if key in owners else {key: value})
    tree = replaced(checkpoint.tree, weights.route, like(state, plain.items()))
    return checkpoint.edited(tree, Step(moves, weights.route))


def _serves_activations(key: str, group: WeightGroup) -> bool:
    if not group.weights or leaf(key) in ACTIVATION_SCALES:
        return True
    return group.scheme == "torch.ao" and leaf(key) in ("scale", "zero_point")


def _usual_width(weights: WeightSet, groups: list[WeightGroup]) -> DType:
    pieces = {key for group in groups for key in group.pieces}
    counts: Counter[DType] = Counter()
    for key, tensor in weights.tensors.items():
        if key not in pieces and tensor.dtype.kind == "float" and tensor.dtype.size > 1:
            counts[tensor.dtype] += tensor.count
    return counts.most_common(1)[0][0] if counts else DTYPES["float32"]


def _width_of_pieces(group: WeightGroup) -> DType:
    floats = [piece for piece in group.pieces.values() if piece.dtype.kind == "float"]
    dtype: DType = max(floats, key=lambda piece: piece.count).dtype
    return dtype


def _without_settings(checkpoint: Checkpoint) -> Checkpoint:
    """Removes the quantization settings, with which a loader would quantize the floats again or look for scales."""
    if any(group.is_quantized for group in groups_of(checkpoint)):
        return checkpoint
    config = dict(checkpoint.config or {})
    changes: dict[str, object] = {key: None for key in SETTINGS_KEYS if config.pop(key, None) is not None}
    text = config.get("text_config")
    if isinstance(text, dict) and not text.keys().isdisjoint(SETTINGS_KEYS):
        config["text_config"] = {key: value for key, value in text.items() if key not in SETTINGS_KEYS}
        changes["text_config"] = config["text_config"]
    metadata = {key: value for key, value in checkpoint.metadata.items() if key != "_quantization_metadata"}
    if not changes:
        return replace(checkpoint, metadata=metadata)
    return replace(
        checkpoint, config=config, config_changes={**checkpoint.config_changes, **changes}, metadata=metadata
    )
