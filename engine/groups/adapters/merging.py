"""Makes the state dict of a base with an adapter merged into it. No value is computed until it is read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...base.findings import Refusal
from ...base.wording import counted, shape_text, short_list
from ...core.model_facts import AdapterUse, ModelFacts, SettingPath, Size, with_setting
from ...core.names import child, leaf, parent, pattern
from ...core.tensor import Tensor
from . import layout
from .adapter import Adapter, Layer, cannot_merge, unsupported
from .arithmetic import merged_bias, merged_weight, scaled
from .base_view import BaseView
from .keys import Saved
from .new_sizes import new_sizes, resized_bias
from .placing import Finder, place, wrong_base
from .ties import are_still_alike, shared_storage, ties_in_use

_LANGUAGE_TASKS = ("CAUSAL_LM", "SEQ_2_SEQ_LM")
_ASK_THE_LIBRARY = "Choose an interpreter that has the model's library with --python."


@dataclass
class Merge:
    """Keys are spelled as the base stores them."""

    state: dict[str, Any] = field(default_factory=dict)
    scales: dict[Layer, float] = field(default_factory=dict)  # These are the merged layers', before the strength.
    sources: dict[str, list[str]] = field(default_factory=dict)  # These keys of the adapter went into each key.
    superseded: list[str] = field(default_factory=list)  # These are frozen copies of what the adapter trained whole.
    elsewhere: list[Layer] = field(default_factory=list)  # These layers are for other parts of a pipeline.
    config_changes: dict[str, Any] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # Training changed these, such as vocab_size.
    tied_copies: list[str] = field(default_factory=list)  # These tied names are there only for a strict load.
    is_untied: bool = False  # The adapter changed some of the tied names, and not the others.
    model_class: str = ""  # The adapter was trained on this class, if that is known.
    outgrows_config: bool = False  # The adapter brings tensors for which the config's model has no place.
    notes: list[str] = field(default_factory=list)


def use_of(adapter: Adapter) -> AdapterUse:
    """Returns the question that a merge of this adapter asks the base's library."""
    keys = [child(layer.name, "weight") for layer in adapter.layers]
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


class _Merger:
    """Works in the model's own names, and returns to those of the base's file at the end."""

    def __init__(
        self, adapter: Adapter, view: BaseView, config: Mapping[str, Any], facts: ModelFacts | None, base_name: str
    ) -> None:
        self.adapter = adapter
        self.view = view
        self.config = config
        self.facts = facts
        self.base_name = base_name
        self.base = {key: value for key, value in view.state.items() if isinstance(value, Tensor)}
        self.state = dict(view.state)
        self.sources: dict[str, list[str]] = {}
        self.result = Merge(model_class=facts.name if facts else "")
        self.modules = {parent(key) for key in self.base}
        self.saved_shapes = {
            saved.name: value.shape
            for key, saved in adapter.saved.items()
            if isinstance(value := adapter.entries[key], Tensor)
        }

    def run(self, strength: float, alpha: float | None) -> Merge:
        self._require_stored_weights()
        placement = place(self.adapter.layers, self.modules, self._misfit, self.base_name, self._module_in_model)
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
        if self.facts:
            self._follow_sizes(self.facts)
        else:
            self._follow_sizes_by_shape()
            self._require_no_hidden_tie()
        self._settle_ties(ties)
        self._describe_new_shapes()
        self.result.elsewhere = placement.elsewhere
        self.result.state = self.view.as_stored(self.state)
        for name, sources in self.sources.items():
            for key in self.view.stored_keys(name) if name in self.state else ():
                self.result.sources.setdefault(key, []).extend(sources)
        return self.result

    def _module_in_model(self, module: str) -> str:
        """Returns today's name for a layer, which an adapter spells as the release that trained it did."""
        return parent(self.facts.key_in_model(child(module, "weight"))) if self.facts else module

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
                raise cannot_merge("unsupported-adapter", title, detail, [layer.keys["down"]], _ASK_THE_LIBRARY)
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
        """A shallower model's adapter fits the first blocks of a deeper one, but its config asks for them all."""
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
        """Some files store further blocks, for predicting several tokens, which the model does not build."""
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
        """What PEFT loads into the base reaches every tied name. A trained copy of a module has only its own."""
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
        """Anything else that the base lacks, such as a part of a block, shows that it is another base."""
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
        self.state[key] = merged_weight(key, weight, layer, scale, orientations.is_transposed(layer, key))
        self.sources.setdefault(key, []).extend(name for part, name in layer.keys.items() if part != "bias")
        if "bias" in layer.keys:
            bias_key = key.removesuffix("weight") + "bias"
            bias = self.state.get(bias_key)
            if not isinstance(bias, Tensor) or bias.count != layer.outputs or "magnitude" in layer.keys:
                raise unsupported(f"lora_bias on {layer.name}, where the base has no bias to take it")
            self.state[bias_key] = merged_bias(bias_key, bias, layer, scale)
            self.sources.setdefault(bias_key, []).append(layer.keys["bias"])

    def _configure(self, path: SettingPath, value: Any) -> None:
        changed = with_setting({**self.config, **self.result.config_changes}, path, value)
        self.result.config_changes[path[0]] = changed[path[0]]

    def _follow_sizes(self, facts: ModelFacts) -> None:
        """Makes the config describe the class that was trained, with its vocabulary and its number of classes."""
        supplied = {name for name in self.sources if isinstance(self.state[name], Tensor)}
        explained: set[str] = set()
        for size, value in new_sizes(facts, self.state, supplied):
            self._resize(facts, size, value)
            explained.update(size.axes)
        for name in supplied - explained:
            slot = facts.slots.get(name)
            expected = slot.shape if slot else self.base[name].shape if name in self.base else None
            if expected != self.state[name].shape and self.config and not self.result.outgrows_config:
                self.result.outgrows_config = True
                self.result.notes.append(f"{facts.name} has no place for {name}, so the result has no config.")
        has_new_head = any(self.base.get(name) is None or name in explained for name in supplied)
        if has_new_head and "model_type" in self.config and self.config.get("architectures") != [facts.name]:
            self._configure(["architectures"], [facts.name])

    def _resize(self, facts: ModelFacts, size: Size, value: int) -> None:
        """Training resizes all of a size's tensors together. If the adapter brings only some, its base differed."""
        for key, axis in size.axes.items():
            tensor, shape = self.state.get(key), facts.slots[key].shape
            length = shape[axis] + value - size.value if shape else None
            if length is None or tensor is None or tensor.shape[axis] == length:
                continue
            if key in self.sources or tensor.count != tensor.shape[axis] or not leaf(key).endswith("bias"):
                unit = "tokens" if size.name == "vocab_size" else "classes"
                detail = f"It has {value:,} {unit}, and the base's {key} has {size.value:,}."
                raise wrong_base(self.base_name, detail)
            self.state[key] = resized_bias(tensor, axis, length)
        self.result.sizes[size.name] = value
        for path in size.paths:
            self._configure(path, value)

    def _follow_sizes_by_shape(self) -> None:
        """Handles a model that no library knows. Of its config, only the size of the vocabulary can be corrected."""
        for name in self.sources:
            new, old = self.state[name], self.base.get(name)
            if not isinstance(new, Tensor) or len(new.shape) != 2 or (old and old.shape == new.shape):
                continue
            if old and any(self.state[key].shape == old.shape for key in self.base):
                detail = f"Its {name} has {new.shape[0]:,} rows, and the base's has {old.shape[0]:,}."
                raise wrong_base(self.base_name, detail)
            if old and self.config.get("vocab_size") == old.shape[0]:
                self._configure(["vocab_size"], new.shape[0])
            elif self.config and not self.adapter.holds_its_base:
                title = f"Nothing here can tell how the config must change for the adapter's {name}"
                detail = "Neither the catalogue nor an installed library knows the base's model."
                raise cannot_merge("unsupported-adapter", title, detail, self.sources[name], _ASK_THE_LIBRARY)

    def _require_no_hidden_tie(self) -> None:
        """Stops where a token table of an unknown model changes, since its loader may tie another table to it."""
        config = self.adapter.config
        is_language_model = config.task in _LANGUAGE_TASKS or config.recorded_class.endswith(("LM", "LMHeadModel"))
        if self.adapter.holds_its_base or self.config.get("tie_word_embeddings") is False:
            return
        embeddings = {layer.keys["down"] for layer in self.adapter.layers if layer.is_embedding}
        matrices = [tensor for tensor in self.base.values() if len(tensor.shape) == 2]
        tokens = self.config.get("vocab_size") or max((tensor.shape[0] for tensor in matrices), default=0)
        for name, sources in self.sources.items():
            old = self.base.get(name)
            if not old or len(old.shape) != 2 or (old.shape[0] != tokens and embeddings.isdisjoint(sources)):
                continue
            has_twin = sum(tensor.shape == old.shape for tensor in matrices) > 1
            if "model_type" in self.config or (is_language_model and not has_twin):
                title = f"The adapter changes {name}, and nothing here can tell what the model ties to it"
                detail = (
                    "A tied head would change along with it, which it did not do in training. Give the base as a "
                    "folder with its config.json, of a model that an installed library knows."
                )
                raise cannot_merge("unsupported-adapter", title, detail, sources, _ASK_THE_LIBRARY)

    def _settle_ties(self, ties: list[list[str]]) -> None:
        """The result must compute what the adapted model did, so names that now differ are untied."""
        parted = [names for names in ties if not are_still_alike(names, self.state)]
        self.result.is_untied = bool(parted)
        for names in ties:
            if names not in parted:
                self.state.update(dict.fromkeys(names, self.state[names[0]]))
        for names in parted:
            self.result.notes.append(f"The adapter treats {short_list(names)} differently, so they are no longer tied.")
        if not self.facts:
            return
        for names in shared_storage(self.base):  # The head of a class other than the trained one follows its table.
            table = next((name for name in names if name in self.facts.slots), names[0])
            self.state.update({name: self.state[table] for name in names if name not in self.facts.slots})
        if parted and not self.facts.untying:
            changed = next(name for name in parted[0] if name in self.sources)
            raise unsupported(f"its own {changed}, one of several tables that {self.facts.name} ties together")
        for path in self.facts.untying if parted else ():
            self._configure(path, False)
        # A name that is still tied is written only where it lets the file be loaded strictly.
        if not parted and self.view.has_own_names:
            self.result.tied_copies = self.view.left_to_ties
        elif not parted:
            for name in self.view.left_to_ties:
                self._leave_to_its_tie(name)

    def _leave_to_its_tie(self, name: str) -> None:
        tensor = self.state.pop(name)
        twin = next((key for key in self.view.homes if self.state[key] is tensor), name)
        if name in self.sources:
            self.sources.setdefault(twin, []).extend(self.sources[name])

    def _describe_new_shapes(self) -> None:
        for name in self.sources:
            new, old = self.state.get(name), self.base.get(name)
            if isinstance(new, Tensor) and len(new.shape) == 2 and not (old and old.shape == new.shape):
                was = f"was {shape_text(old.shape)}" if old else "is new"
                self.result.notes.append(f"{name} {was}, with {counted(new.shape[0], 'row')} in the adapter.")


def _require_single_application(layer: Layer) -> None:
    """Before 0.22, PEFT added the output projection of a MultiheadAttention twice."""
    if ".base_layer.out_proj." not in layer.keys["up"] or not layer.config.values:
        return
    release = [int(number) for number in re.findall(r"\d+", str(layer.config.values.get("peft_version")))[:2]]
    if release < [0, 22]:
        raise unsupported("MultiheadAttention as PEFT adapted it before 0.22")
