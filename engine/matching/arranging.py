"""Adds to each link the edits that lay its values out as the model has them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..base.progress import cancellable
from ..core.architecture import Architecture, Shape
from ..core.names import leaf, parent
from ..edits.conventions import Offset
from ..edits.layout import Regroup, Reshape, Transpose
from .attention_rows import Rows
from .axes import MOST_CHANNELS
from .conventions import MULTI_QUERY_MODELS, NORMS_PLUS_ONE, PATCHES_BY_PIXELS, Conventions, Fused, Rotary, head_size
from .fusion import projection
from .layers import Layer, Shapes
from .links import Link
from .readings import Reading
from .signatures import is_flat_kernel, without_ones
from .words import is_table, segment_words

LINEAR_LAYERS = ("", "Linear", "Dense")  # the first: a target that does not tell its layers' types
# What was taken for granted, where names and shapes could not tell.
ROTARY_KEPT = "Query and key keep their order of rows, though two models may pair them differently for rotary positions"
HEADS_KEPT = "Both sides are taken to keep query, key and value head by head, though only one name says so"
STACKED = "One side is taken to keep query, key and value one after another, as most code does"
BARE_TURNED = "A bare square matrix is taken to multiply from the right, and so to be a linear layer's transpose"
PATCH_ORDER = "A linear layer is taken to see each patch channel by channel, and not pixel by pixel"
FLATTENED = "A linear layer is taken to follow a flattened feature map, whose channels come last in the file"
UNFLIPPED = "A transposed convolution's kernel is taken to be stored as Keras stores it; Flax's is also mirrored"


@dataclass
class Arranger:
    target: Architecture
    shapes: Shapes  # by the names that the matcher saw
    readings: Mapping[str, Reading]  # by those names too
    file: Conventions
    model: Conventions
    configs: Sequence[Mapping[str, Any]]  # that may tell the size of a head
    inputs_first: bool  # the file's matrices are (in, out), and `shapes` has them turned
    rearranged: frozenset[str]  # keys whose values an earlier edit has moved
    assumed_rotary: Rotary | None = None  # for a side that does not tell its own
    doubts: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # with the model's keys
    open_links: list[Link] = field(default_factory=list)  # that need a fact which nothing tells
    lacks_rotary: bool = False
    links: Sequence[Link] = ()

    def arrange(self, links: Sequence[Link]) -> None:
        self.links = links
        for link in cancellable(links):
            if not link.role:
                continue
            self._order_attention(link)
            if link.is_one_to_one:
                self._match_axes(link)
                self._turn_bare_matrix(link)
                self._offset_norm(link)
            else:
                link.axis = self._output_axis(link)
        self._follow_flattening()

    def _old_key(self, name: str) -> str:
        return self.readings[name].key if name in self.readings else name

    def _shapes(self, link: Link) -> tuple[Shape, Shape]:
        return self.shapes[link.old[0]] or (), self.target.slots[link.new[0]].shape or ()

    @cached_property
    def _is_turned(self) -> bool | None:
        """Whether the file's matrices lie the other way round than the model's, if they agree on it."""
        plain = [link for link in self.links if link.is_one_to_one and self._is_linear(link)]
        return _verdict([self._shapes(link) for link in plain if not any(map(_is_bare, link.old + link.new))])

    @cached_property
    def _bare_is_turned(self) -> bool | None:
        return _verdict([self._shapes(link) for link in self.links if self._is_half_bare(link)])

    def _is_linear(self, link: Link) -> bool:
        return link.role == "weight" and not is_table(link.match.ours.path) and not is_table(link.match.theirs.path)

    def _is_half_bare(self, link: Link) -> bool:
        """Whether one side has a linear layer, and the other a matrix that it multiplies by itself."""
        if not link.is_one_to_one or not self._is_linear(link) or _is_bare(link.old[0]) == _is_bare(link.new[0]):
            return False
        return _is_bare(link.new[0]) or self.target.slots[link.new[0]].layer in LINEAR_LAYERS

    def _output_axis(self, link: Link) -> int:
        """Fusing and splitting keep the way in which the file's matrices lie, and the next check turns them all."""
        ours, theirs = link.match.ours, link.match.theirs
        if len(ours.shapes[link.role] or ()) != 2:
            return 0
        if self.inputs_first:
            return 1
        if not ours.parts:
            return int(ours.weight_shape[0] < ours.weight_shape[1])
        if self._is_turned is None or theirs.parts or len(theirs.weight_shape) != 2:
            return 0
        return int(self._is_turned != (theirs.weight_shape[0] < theirs.weight_shape[1]))

    def _order_attention(self, link: Link) -> None:
        ours, theirs = link.match.ours, link.match.theirs
        kind = projection(theirs) or projection(ours)
        if kind not in ("query", "key", "fused") or link.role not in ("weight", "bias"):
            return
        old, new = self._old_key(link.old[0]), link.new[0]
        if _last_names(old) == _last_names(new) and not self._is_another_model(old):
            return
        old_order, new_order = self._fused_orders(link, old, new)
        orders = self._rotary_orders(link, old, new)
        if not orders:
            self.lacks_rotary = True
            self.open_links.append(link)
            return
        rotary = orders[1] if set(orders) == {Rotary.NEIGHBOURS, Rotary.HALVES} else None
        if old_order == new_order and not rotary:
            return
        rows = self._rows(link, kind, needs_heads=bool(rotary) or Fused.BY_HEADS in (old_order, new_order))
        if not rows:
            self.open_links.append(link)
            return
        if rows.has_one_key_head and Fused.BY_QUARTERS not in (old_order, new_order):
            new_order = old_order = Fused.STACKED  # which is the same
        if old_order is not Fused.STACKED:
            link.before.append(rows.stacked(old, old_order))
        if rotary:
            self._rotate(link, rows, rotary)
        if new_order is not Fused.STACKED:
            link.after.append(rows.unstacked(new, new_order))
        if old_order != new_order:
            link.layouts.append("heads regrouped")

    def _fused_orders(self, link: Link, old: str, new: str) -> tuple[Fused, Fused]:
        """The file's and the model's. Where both are taken to have the same, it does not matter which."""
        ours, theirs = link.match.ours, link.match.theirs
        same = Fused.STACKED, Fused.STACKED
        old_order = self.file.fused(old) if projection(ours) == "fused" and not ours.parts else Fused.STACKED
        new_order = self.model.fused(new) if projection(theirs) == "fused" and not theirs.parts else Fused.STACKED
        if old_order == new_order or not link.is_one_to_one:
            return old_order, new_order
        if leaf(parent(old)) == leaf(parent(new)) and not self._is_another_model(old):
            return same
        if projection(ours) != projection(theirs):  # one name says nothing
            self.doubts[HEADS_KEPT] += link.new
            return same
        plain = self.file if old_order is Fused.STACKED else self.model
        if not plain.gguf and not plain.model_type:
            self.doubts[STACKED] += link.new
        return old_order, new_order

    def _is_another_model(self, key: str) -> bool:
        """One name can hide two orders, as c_attn does in GPT-2 and in StarCoder."""
        types = {self.file.model_type, self.model.model_type}
        return len(types) == 2 and "" not in types and key not in self.rearranged

    def _rotary_orders(self, link: Link, old: str, new: str) -> tuple[Rotary | None, ...]:
        """The file's and the model's; nothing if the rows may well need to move, and one side does not tell."""
        if not (self.file.may_be_rotary and self.model.may_be_rotary):
            return None, None
        orders = self.file.rotary(old), self.model.rotary(new)
        is_renamed = leaf(parent(old)) != leaf(parent(new))
        if set(orders) == {Rotary.NEIGHBOURS, Rotary.HALVES}:
            return orders
        # People's own code mostly follows transformers, so its order is a fair guess. The other one is not.
        if is_renamed and set(orders) == {Rotary.NEIGHBOURS, None}:
            return tuple(order or self.assumed_rotary for order in orders) if self.assumed_rotary else ()
        if (is_renamed and orders[0] != orders[1]) or (self.file.gguf and not orders[0]):
            self.doubts[ROTARY_KEPT] += link.new
        return None, None

    def _rotate(self, link: Link, rows: Rows, order: Rotary) -> None:
        theirs = link.match.theirs
        for layer in theirs.parts or (theirs,):
            key = layer.keys.get(link.role, "")
            kind = projection(layer)
            if key not in link.new or kind not in ("query", "key", "fused"):
                continue
            if kind == "fused":
                link.after += rows.rotated_in_stack(key, order)
            else:
                link.after.append(rows.rotated(key, _outputs(layer), order))
            link.layouts.append("rotary rows reordered")

    def _rows(self, link: Link, kind: str, needs_heads: bool) -> Rows | None:
        ours, theirs = link.match.ours, link.match.theirs
        if kind == "fused":
            parts = theirs.parts or ours.parts
            query = _outputs(parts[0]) if parts else min(without_ones(ours.weight_shape), default=0)
            key = (max(ours.weight_shape, default=0) - query) // 2
            axis = self._output_axis(link)
        else:
            query = self._query_rows.get(parent(theirs.path), 0)
            key = _outputs(theirs) if kind == "key" else query
            axis = int(link.role == "weight" and (self.inputs_first or bool(self._is_turned)))
        head = head_size(self.configs, query) if needs_heads else key
        if not head and key < query and MULTI_QUERY_MODELS & {self.file.model_type, self.model.model_type}:
            head = key
        if not head or (needs_heads and head % 2):
            return None
        rows = Rows(query, key, head, axis)
        return rows if rows.fits() else None

    @cached_property
    def _query_rows(self) -> dict[str, int]:
        layers = [link.match.theirs for link in self.links]
        return {parent(layer.path): _outputs(layer) for layer in layers if projection(layer) == "query"}

    def _match_axes(self, link: Link) -> None:
        """MindSpore's Conv1d has an extra axis, and a convolution can stand for a linear layer."""
        old, new = self._shapes(link)
        key = link.new[0]
        if self.readings.get(link.old[0]) and self.target.slots[key].layer.startswith("ConvTranspose") and len(new) > 2:
            self.doubts[UNFLIPPED].append(key)
        if len(old) == len(new) or None in (self.shapes[link.old[0]], self.target.slots[key].shape):
            return
        if without_ones(old) == without_ones(new):
            link.after.append(Reshape(key, new))
            link.layouts.append("other axes of size one")
        elif len(without_ones(old)) == 2 and without_ones(old) == without_ones(new)[::-1]:
            link.after += [Reshape(key, without_ones(old)), Transpose(key), Reshape(key, new)]
            link.layouts.append("transposed")
        elif is_flat_kernel(old, new):
            if self._is_by_pixels(link, link.old[0], new):
                link.after.append(Regroup(key, (math.prod(new[2:]), new[1]), (1, 0), axis=1))
            link.after.append(Reshape(key, new))
            link.layouts.append("a linear layer as a convolution")
        elif is_flat_kernel(new, old):
            link.after.append(Reshape(key, new))
            if self._is_by_pixels(link, key, old):
                link.after.append(Regroup(key, (old[1], math.prod(old[2:])), (1, 0), axis=1))
            link.layouts.append("a convolution as a linear layer")

    def _is_by_pixels(self, link: Link, linear_key: str, kernel: Shape) -> bool:
        if not 1 < kernel[1] <= MOST_CHANNELS:
            return False
        if PATCHES_BY_PIXELS.search(linear_key):
            return True
        self.doubts[PATCH_ORDER] += link.new
        return False

    def _turn_bare_matrix(self, link: Link) -> None:
        old, new = self._shapes(link)
        if len(old) != 2 or old != new[::-1] or not self._is_half_bare(link):
            return
        if old == new and self._bare_is_turned is False:
            return
        bare = link.old[0] if _is_bare(link.old[0]) else link.new[0]
        if old == new and self._bare_is_turned is None and "proj" not in leaf(bare):
            self.doubts[BARE_TURNED] += link.new
        link.after.append(Transpose(link.new[0]))
        link.layouts.append("transposed")

    def _offset_norm(self, link: Link) -> None:
        is_renamed_gain = link.role == "weight" and link.match.ours.is_norm and link.old != link.new
        if is_renamed_gain and self.file.gguf in NORMS_PLUS_ONE:
            link.after.append(Offset(link.new[0], -1))
            link.layouts.append("less the one that GGUF adds")

    def _follow_flattening(self) -> None:
        """Keras and Flax flatten a feature map with its channels last, and PyTorch with its channels first."""
        weights = [link for link in self.links if link.role == "weight" and link.old[0] in self.readings]
        weights.sort(key=lambda link: link.match.theirs.position)
        kernels = [link for link in weights if self.readings[link.old[0]].layout == "channels first"]
        if not kernels or any("attention" in segment_words(parent(link.new[0])) for link in weights):
            return
        channels = self._shapes(kernels[-1])[0][0]
        outputs = {self._shapes(link)[0][0] for link in weights}
        matrices = [link for link in weights if len(self._shapes(link)[1]) == 2 and self._is_linear(link)]
        unfed = [link for link in matrices if link.is_one_to_one and self._shapes(link)[0][-1] not in outputs]
        if len(unfed) != 1 or channels < 2:
            return
        link = unfed[0]
        pixels, rest = divmod(self._shapes(link)[0][-1], channels)
        if pixels > 1 and not rest and len(self._shapes(link)[0]) == 2:
            link.after.append(Regroup(link.new[0], (pixels, channels), (1, 0), axis=1))
            link.layouts.append("columns by channel")
            self.doubts[FLATTENED] += link.new


def _last_names(key: str) -> list[str]:
    """Of a projection, its attention block and its tensor."""
    return key.rsplit(".", 3)[-3:]


def _is_bare(key: str) -> bool:
    return not leaf(key).endswith(("weight", "w_0"))


def _verdict(shapes: list[tuple[Shape, Shape]]) -> bool | None:
    """Whether the matrices that are not square are turned; None if there are none, or if they disagree."""
    votes = {old != new for old, new in shapes if len(old) == 2 and old[0] != old[1] and old in (new, new[::-1])}
    return votes.pop() if len(votes) == 1 else None


def _outputs(layer: Layer) -> int:
    shape = layer.shapes.get("bias") or layer.weight_shape
    return shape[0] if shape else 0
