"""Makes the state dict of a base with an adapter merged into it. No value is computed until it is read."""

import re
from collections.abc import Mapping
from typing import Any

from ...base.findings import Refusal
from ...base.wording import shape_text, short_list
from ...core.model_facts import AdapterUse, ModelFacts
from ...core.names import child, leaf, parent, pattern
from ...core.tensor import Tensor
from . import layout
from .adapter import Adapter, Layer, cannot_merge, unsupported
from .arithmetic import merged_bias, merged_weight, scaled
from .base_view import BaseView
from .draft import ASK_THE_LIBRARY, Draft, Merge
from .keys import Saved
from .new_sizes import describe_new_shapes, follow_sizes, follow_sizes_by_shape
from .parameters import merged_parameter, place_parameters
from .placing import Finder, Placement, place, wrong_base
from .ties import require_no_hidden_tie, settle_ties, ties_in_use


def use_of(adapter: Adapter) -> AdapterUse:
    """Returns the question that a merge of this adapter asks the base's library."""
    keys = []
    for layer in adapter.layers:
        names = layer.config.parameter_names if layer.adapts_parameter else ["weight"]
        keys += [child(layer.name, name) for name in names]
    keys += [child(layer.name, "bias") for layer in adapter.layers if "bias" in layer.keys]
    keys += [saved.name for saved in adapter.saved.values()]
    config = adapter.config
    return AdapterUse(list(dict.fromkeys(keys)), config.recorded_class, config.task, bool(adapter.saved))


def merge(
    adapter: Adapter,
    base: Mapping[str, Any],
    config: Mapping[str, Any],
    facts: ModelFacts | None,
    base_name: str,
    *,
    strength: float = 1,
    alpha: float | None = None,
) -> Merge:
    """Plans the merge, or raises a Refusal. `base` holds plain weights, and `config` is its config.json."""
    if (init := adapter.config.base_changing_init) and not adapter.holds_its_base:
        raise unsupported(f'init_lora_weights="{init}" and so a base that PEFT changes first')
    return _Merger(adapter, BaseView(base, facts), config, facts, base_name).run(strength, alpha)


def own_base(adapter: Adapter) -> dict[str, Any]:
    """Returns the frozen model in a PeftModel's state dict."""
    return {saved.name: adapter.entries[key] for key, saved in adapter.saved.items() if not _is_copy(saved)}


def _is_copy(saved: Saved) -> bool:
    return saved.holder == "modules_to_save"


class _Merger(Draft):
    """Places the adapter's tensors in the base, and adds its products to the weights."""

    def __init__(
        self, adapter: Adapter, view: BaseView, config: Mapping[str, Any], facts: ModelFacts | None, base_name: str
    ) -> None:
        super().__init__(adapter, view, config, facts, base_name)
        self.modules = {parent(key) for key in self.base}
        self.saved_shapes = {
            saved.name: value.shape
            for key, saved in adapter.saved.items()
            if isinstance(value := adapter.entries[key], Tensor)
        }

    def run(self, strength: float, alpha: float | None) -> Merge:
        self._require_stored_weights()
        placement = self._place()
        self._require_every_block(placement.modules)
        scales = self.adapter.scales(alpha)
        adapted = {layer: layout.weight_key(module, self.base) for layer, module in placement.modules.items()}
        places = {key: self._place_of(saved.name, placement.finder) for key, saved in self.adapter.saved.items()}
        ties = ties_in_use(self.base, self.facts, {*adapted.values(), *places.values()})
        self._take_saved(places, ties)
        orientations = layout.Orientations(self.state, self.facts)
        for layer, key in adapted.items():
            self._add(layer, key, scales[layer] * strength, orientations)
            self.result.scales[layer] = scales[layer]
        self._add_to_parameters(strength, alpha)
        if self.facts:
            follow_sizes(self, self.facts)
        else:
            follow_sizes_by_shape(self)
        if not self.facts or self.facts.lacks_head:
            require_no_hidden_tie(self)
        settle_ties(self, ties)
        describe_new_shapes(self)
        self.result.elsewhere = placement.elsewhere
        self.result.state = self.view.as_stored(self.state)
        for name, sources in self.sources.items():
            for key in self.view.stored_keys(name) if name in self.state else ():
                self.result.sources.setdefault(key, []).extend(sources)
        return self.result

    def _place(self) -> Placement:
        """Finds each layer's module. A base that no library knows is not called the wrong one for its names alone."""
        layers = [layer for layer in self.adapter.layers if not layer.adapts_parameter]
        rename = self.facts.module_in_model if self.facts else str
        try:
            return place(layers, self.modules, self._misfit, self.base_name, rename)
        except Refusal as refusal:
            if self.facts or "model_type" not in self.config or all(layer.name in self.modules for layer in layers):
                raise
            title = f"The adapter's layers cannot be found in {self.base_name}"
            detail = (
                f"{refusal.findings[0].detail} Either it was made for another model, or transformers renames this "
                "model's layers as it loads them. No installed library knows the model, so nothing here can tell."
            )
            raise cannot_merge("unsupported-adapter", title, detail, hint=ASK_THE_LIBRARY) from refusal

    def _require_stored_weights(self) -> None:
        """Refuses a layer that the model has, and whose weight cannot be found in the base's file."""
        if not self.facts:
            return
        for key in use_of(self.adapter).keys:
            if self.facts.key_in_model(key) in self.facts.rearranged:
                raise unsupported(f"{key}, a weight that transformers rearranges as it loads the base")
        for layer in self.adapter.layers:
            key = self.facts.key_in_model(child(layer.name, "weight"))
            if (
                key in self.facts.slots
                and key not in self.base
                and child(layer.name, "weight") not in self.saved_shapes
            ):
                title = f"{self.base_name} holds no {key}, to which the adapter adds"
                detail = (
                    f"{self.facts.name} has that layer, and from_pretrained either makes it from other tensors or "
                    "gives it random values. Random values that were never saved cannot be restored."
                )
                raise cannot_merge("unsupported-adapter", title, detail, [layer.keys["down"]], ASK_THE_LIBRARY)
            if key in self.facts.slots:
                self.modules.add(parent(key))

    def _misfit(self, layer: Layer, module: str) -> str:
        key = layout.weight_key(module, self.base)
        # An embedding that was resized for training comes with the adapter.
        shape = self.saved_shapes.get(child(layer.name, leaf(key)))
        if shape is None and key not in self.base:
            return f"{module} has no weight"
        return layout.misfit(layer, key, self.base[key].shape if shape is None else shape)

    def _require_every_block(self, placed: Mapping[Layer, str]) -> None:
        """Refuses a shallower model's adapter, which fits the first blocks though its config asks for all."""
        examples = {pattern(module): layer for layer, module in placed.items()}
        bare = []
        for module in sorted(self.modules - set(placed.values())):
            layer = examples.get(pattern(module))
            weight = self.base.get(child(module, "weight"))
            if not layer or not weight or len(weight.shape) < 2 or not self._is_in_model(module):
                continue
            name = pattern(layer.name_in_config)
            for number in filter(str.isdigit, module.split(".")):
                name = name.replace("*", number, 1)
            if layer.config.targets(name) and not layer.config.keeps_a_copy_of(child(name, "weight")):
                bare.append(module)
        if bare:
            detail = f"Its config asks for {short_list(bare)} too, and it has no factors for them."
            raise wrong_base(self.base_name, detail)

    def _is_in_model(self, module: str) -> bool:
        """Returns whether the model builds this layer. Some files store further blocks that it does not."""
        if self.facts:
            return child(module, "weight") in self.facts.slots
        blocks = self.config.get("num_hidden_layers")
        index = next(filter(str.isdigit, module.split(".")), "0")
        return not isinstance(blocks, int) or int(index) < blocks

    def _place_of(self, name: str, finder: Finder) -> str:
        if self.facts and self.facts.key_in_model(name) in self.facts.slots:
            return self.facts.key_in_model(name)
        return child(finder.find(parent(name)) or parent(name), leaf(name))

    def _take_saved(self, places: Mapping[str, str], ties: list[list[str]]) -> None:
        """Takes the tensors that the adapter holds whole. Each reaches every tied name, unless it is a trained copy."""
        shared: dict[str, str] = {}
        copies: dict[str, str] = {}
        for key, saved in self.adapter.saved.items():
            is_copy = _is_copy(saved)
            if not saved.holder and not self.adapter.holds_its_base:
                is_copy = self.adapter.config.keeps_a_copy_of(saved.name)
            chosen = copies if is_copy else shared
            if places[key] in chosen:  # PEFT saves a resized embedding under two names.
                self.result.superseded.append(chosen[places[key]])
            chosen[places[key]] = key
        self.result.superseded += [key for name, key in shared.items() if name in copies]
        for names in ties:
            if given := [shared[name] for name in names if name in shared]:
                shared = dict.fromkeys(names, given[0]) | shared
        for name, key in (shared | copies).items():
            self.state[name] = self._replacement(name, key)
            self.sources[name] = [key]
        if self.sources and not self.adapter.holds_its_base:
            self.result.notes.append(f"These tensors are taken whole from the adapter: {short_list(self.sources)}.")

    def _is_new_head(self, name: str, key: str) -> bool:
        """Returns whether a tensor that the base lacks is a new head. Any other shows that it is another base."""
        if self.facts and name in self.facts.slots:
            return True
        config = self.adapter.config
        if not config.keeps_a_copy_of(self.adapter.saved[key].name) or parent(name) in self.modules:
            return False
        if pattern(name) != name and any(module.startswith(name.partition(".")[0] + ".") for module in self.modules):
            return False
        return bool(config.values) or leaf(name) in ("weight", "bias")

    def _replacement(self, name: str, key: str) -> Any:
        value, old = self.adapter.entries[key], self.base.get(name)
        if self.adapter.holds_its_base:
            return value
        if not isinstance(value, Tensor) or value.is_absent:
            raise Refusal.of("broken-adapter", "The adapter cannot be applied", f"{key} has no plain values.", [key])
        if old is None:
            if not self._is_new_head(name, key):
                raise wrong_base(self.base_name, f"There is no place for {key}.", [key])
            return value
        fixed_axes = slice(0 if name in self.view.rows else 1, None)  # Only the number of rows may change.
        if value.shape[fixed_axes] != old.shape[fixed_axes] or len(value.shape) != len(old.shape):
            detail = f"{name} is {shape_text(old.shape)}, and the adapter's is {shape_text(value.shape)}."
            raise wrong_base(self.base_name, detail, [key])
        is_cast = value.dtype.kind == old.dtype.kind == "float" and old.dtype.size > 1
        return scaled(key, value, 1, old.dtype) if is_cast else value

    def _add(self, layer: Layer, key: str, scale: float, orientations: layout.Orientations) -> None:
        weight = self.state[key]
        if weight.is_absent or weight.dtype.kind != "float":
            kind = "missing" if weight.is_absent else weight.dtype.name
            raise Refusal.of("unsupported-tensor", f"The base's {key} is {kind}, so nothing can be added to it")
        if reason := layout.misfit(layer, key, weight.shape):
            raise wrong_base(self.base_name, f"{reason}.", [layer.keys["down"]])
        _require_single_application(layer)
        self.state[key] = merged_weight(key, weight, layer, scale, transposed=orientations.is_transposed(layer, key))
        self.sources.setdefault(key, []).extend(name for part, name in layer.keys.items() if part != "bias")
        if "bias" in layer.keys:
            bias_key = key.removesuffix("weight") + "bias"
            bias = self.state.get(bias_key)
            if not isinstance(bias, Tensor) or bias.count != layer.outputs or "magnitude" in layer.keys:
                raise unsupported(f"lora_bias on {layer.name}, where the base has no bias to take it")
            self.state[bias_key] = merged_bias(bias_key, bias, layer, scale)
            self.sources.setdefault(bias_key, []).append(layer.keys["bias"])

    def _add_to_parameters(self, strength: float, alpha: float | None) -> None:
        layers = [layer for layer in self.adapter.layers if layer.adapts_parameter]
        placed = place_parameters(layers, self.facts, self.base_name)
        if absent := [key for key in placed.values() if key not in self.base]:
            raise unsupported(f"target_parameters on {absent[0]}, which the base's file holds in another form")
        for layer, key in placed.items():
            self.result.scales[layer] = scale = layer.scale(alpha) or 0
            self.state[key] = merged_parameter(key, layer, scale * strength, placed, self.base, self.base_name)
            self.sources[key] = list(layer.keys.values())


def _require_single_application(layer: Layer) -> None:
    """Refuses a MultiheadAttention from before PEFT 0.22, which added the output projection twice."""
    if ".base_layer.out_proj." not in layer.keys["up"] or not layer.config.values:
        return
    release = [int(number) for number in re.findall(r"\d+", str(layer.config.values.get("peft_version")))[:2]]
    if release < [0, 22]:
        raise unsupported("MultiheadAttention as PEFT adapted it before 0.22")
