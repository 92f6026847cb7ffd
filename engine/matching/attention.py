"""Decides whether the rows of query, key and value must move, and adds the edits that move them."""

from dataclasses import dataclass
from functools import cached_property

from ..core.names import leaf, parent
from .attention_rows import Rows
from .conventions import MULTI_QUERY_MODELS, Fused, Rotary, head_size
from .fusion import named_projection, projection
from .layers import Layer
from .linked import Linked
from .links import Link
from .signatures import without_ones

# These say what was taken for granted where names and shapes could not tell.
ROTARY_KEPT = "Query and key keep their order of rows, though two models may pair them differently for rotary positions"
HEADS_KEPT = "Both sides are taken to keep query, key and value head by head, though only one name says so"
STACKED = "A fused projection is taken to hold query, key and value one after another, and not head by head"


@dataclass
class AttentionArranger:
    linked: Linked

    def arrange(self, link: Link) -> None:
        file_layer, model_layer = link.match.file_layer, link.match.model_layer
        kind = projection(model_layer) or projection(file_layer)
        if kind not in ("query", "key", "fused", "kv") or link.role not in ("weight", "bias"):
            return
        old, new = self.linked.old_key(link.old[0]), link.new[0]
        if _last_names(old) == _last_names(new) and not self._is_another_model(old):
            return
        if self._assumes_stacking(link):
            link.assumptions.append(STACKED)
        if kind == "kv":
            return
        old_order, new_order = self._fused_orders(link, old, new)
        orders = self._rotary_orders(link, old, new)
        if not orders:
            self.linked.lacks_rotary = True
            self.linked.open_links.append(link)
            return
        rotary = orders[1] if set(orders) == {Rotary.NEIGHBOURS, Rotary.HALVES} else None
        if old_order == new_order and not rotary:
            return
        rows = self._rows(link, kind, needs_heads=bool(rotary) or Fused.BY_HEADS in (old_order, new_order))
        if not rows:
            self.linked.open_links.append(link)
            return
        if rows.has_one_key_head and Fused.BY_QUARTERS not in (old_order, new_order):
            new_order = old_order = Fused.STACKED  # With one key head, the orders are the same.
        if old_order is not Fused.STACKED:
            link.before.append(rows.stacked(old, old_order))
        if rotary:
            self._rotate(link, rows, rotary)
        if new_order is not Fused.STACKED:
            link.after.append(rows.unstacked(new, new_order))
        if old_order != new_order:
            link.layouts.append("heads regrouped")

    def _assumes_stacking(self, link: Link) -> bool:
        """Returns whether the link takes apart or renames a fused projection whose order of rows nothing states."""
        old, new = self.linked.old_key(link.old[0]), link.new[0]
        if link.is_one_to_one:
            names = {leaf(link.match.file_layer.path), leaf(link.match.model_layer.path)}
            if len(names) == 1 or not {"fused", "kv"} & set(map(named_projection, names)):
                return False
            if any(part.parts for part in (link.match.file_layer, link.match.model_layer)):
                return False
        fused = [(self.linked.file, old)] * (len(link.old) == 1) + [(self.linked.model, new)] * (len(link.new) == 1)
        is_list_of_heads = projection(link.match.model_layer) in ("query", "key")
        return not is_list_of_heads and not all(side.states_fused_order(key) for side, key in fused)

    def _fused_orders(self, link: Link, old: str, new: str) -> tuple[Fused, Fused]:
        """Returns the order of the file's fused rows and that of the model's.

        Two equal orders both count as stacked.
        """
        file_layer, model_layer = link.match.file_layer, link.match.model_layer
        same = Fused.STACKED, Fused.STACKED
        old_order = (
            self.linked.file.fused(old) if projection(file_layer) == "fused" and not file_layer.parts else Fused.STACKED
        )
        new_order = (
            self.linked.model.fused(new)
            if projection(model_layer) == "fused" and not model_layer.parts
            else Fused.STACKED
        )
        if old_order == new_order or not link.is_one_to_one:
            return old_order, new_order
        if leaf(parent(old)) == leaf(parent(new)) and not self._is_another_model(old):
            return same
        if projection(file_layer) != projection(model_layer):  # One of the names says nothing.
            link.assumptions.append(HEADS_KEPT)
            return same
        return old_order, new_order

    def _is_another_model(self, key: str) -> bool:
        """Returns whether the configs name two kinds of model.

        One name can then hide two orders, as c_attn does in GPT-2 and in StarCoder.
        """
        types = {self.linked.file.model_type, self.linked.model.model_type}
        return len(types) == 2 and "" not in types and key not in self.linked.rearranged

    def _rotary_orders(self, link: Link, old: str, new: str) -> tuple[Rotary | None, ...]:
        """Returns the file's rotary order and the model's.

        The result is empty if the rows may well need to move and one side does not tell its order.
        """
        if not (self.linked.file.may_be_rotary and self.linked.model.may_be_rotary):
            return None, None
        orders = self.linked.file.rotary(old), self.linked.model.rotary(new)
        is_renamed = leaf(parent(old)) != leaf(parent(new))
        if set(orders) == {Rotary.NEIGHBOURS, Rotary.HALVES}:
            return orders
        # People's own code mostly follows transformers, so its order is a fair guess. The other one is not.
        if is_renamed and set(orders) == {Rotary.NEIGHBOURS, None}:
            return tuple(order or self.linked.assumed_rotary for order in orders) if self.linked.assumed_rotary else ()
        if (is_renamed and orders[0] != orders[1]) or (self.linked.file.gguf and not orders[0]):
            link.assumptions.append(ROTARY_KEPT)
        return None, None

    def _rotate(self, link: Link, rows: Rows, order: Rotary) -> None:
        model_layer = link.match.model_layer
        for layer in model_layer.parts or (model_layer,):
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
        file_layer, model_layer = link.match.file_layer, link.match.model_layer
        if kind == "fused":
            parts = model_layer.parts or file_layer.parts
            query = _outputs(parts[0]) if parts else min(without_ones(file_layer.weight_shape), default=0)
            key = (max(file_layer.weight_shape, default=0) - query) // 2
            axis = self.linked.output_axis(link)
        else:
            query = self._query_rows.get(parent(model_layer.path), 0)
            key = _outputs(model_layer) if kind == "key" else query
            axis = int(link.role == "weight" and (self.linked.inputs_first or bool(self.linked.is_transposed)))
        head = head_size(self.linked.configs, query) if needs_heads else key
        if (
            not head
            and key < query
            and MULTI_QUERY_MODELS & {self.linked.file.model_type, self.linked.model.model_type}
        ):
            head = key
        if not head or (needs_heads and head % 2):
            return None
        rows = Rows(query, key, head, axis)
        return rows if rows.fits() else None

    @cached_property
    def _query_rows(self) -> dict[str, int]:
        layers = [link.match.model_layer for link in self.linked.links]
        return {parent(layer.path): _outputs(layer) for layer in layers if projection(layer) == "query"}


def _last_names(key: str) -> list[str]:
    """Returns the names of a key's attention block, projection and tensor."""
    return key.rsplit(".", 3)[-3:]


def _outputs(layer: Layer) -> int:
    shape = layer.shapes.get("bias") or layer.weight_shape
    return shape[0] if shape else 0
