"""The state dict of a base with an adapter merged into it. No value is computed until it is read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...base.findings import Refusal
from ...base.wording import counted, shape_text, short_list
from ...core.names import child, leaf, parent, pattern
from ...core.tensor import Tensor
from . import layout
from .adapter import Adapter, Layer, unsupported
from .arithmetic import have_same_values, merged_bias, merged_weight, scaled
from .keys import Saved
from .new_shapes import changes_for
from .placing import Finder, place, wrong_base
from .stored_names import OLD_LEAVES
from .ties import model_class, shared_storage, tied_head, token_tables


@dataclass
class Merge:
    state: dict[str, Any]
    scales: dict[Layer, float] = field(default_factory=dict)  # of the layers that are merged, before the strength
    sources: dict[str, list[str]] = field(default_factory=dict)  # the adapter's keys that went into each key
    superseded: list[str] = field(default_factory=list)  # the adapter's frozen copies of what it trained whole
    elsewhere: list[Layer] = field(default_factory=list)  # for other components of a pipeline
    config_changes: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def merge(
    adapter: Adapter,
    base: Mapping[str, Any],
    config: Mapping[str, Any],
    base_name: str,
    strength: float = 1,
    alpha: float | None = None,
) -> Merge:
    """`base` holds plain weights, and `config` is its config.json."""
    if (init := adapter.config.base_changing_init) and not adapter.holds_its_base:
        raise unsupported(f'init_lora_weights="{init}" and so a base that PEFT changes first')
    return _Merger(adapter, base, config, base_name).run(strength, alpha)


def own_base(adapter: Adapter) -> dict[str, Any]:
    """The frozen model in a PeftModel's state dict."""
    return {saved.name: adapter.entries[key] for key, saved in adapter.saved.items() if not _is_copy(saved)}


def _is_copy(saved: Saved) -> bool:
    return saved.holder == "modules_to_save"


class _Merger:
    def __init__(self, adapter: Adapter, base: Mapping[str, Any], config: Mapping[str, Any], base_name: str) -> None:
        self.adapter, self.config, self.base_name = adapter, config, base_name
        self.base = {key: value for key, value in base.items() if isinstance(value, Tensor)}
        self.result = Merge(dict(base))
        self.state = self.result.state
        self.tie = tied_head(self.base, config, adapter)
        if self.tie and not self.tie.is_stored:
            self.state[self.tie.head] = self.base[self.tie.head] = self.base[self.tie.embedding]
        self.modules = {parent(key) for key in self.base}
        self.ties = shared_storage(self.base)
        self.saved_shapes = {
            saved.name: value.shape
            for key, saved in adapter.saved.items()
            if isinstance(value := adapter.entries[key], Tensor)
        }

    def run(self, strength: float, alpha: float | None) -> Merge:
        placement = place(self.adapter.layers, self.modules, self._misfit, self.base_name)
        self._require_every_block(placement.modules)
        scales = self.adapter.scales(alpha)
        self._take_saved(placement.finder)
        unmerged = {key: value for key, value in self.state.items() if isinstance(value, Tensor)}
        orientations = layout.Orientations(unmerged)
        for layer, module in placement.modules.items():
            self._add(layer, layout.weight_key(module, unmerged), scales[layer] * strength, orientations)
            self.result.scales[layer] = scales[layer]
        self._require_one_vocabulary()
        self._settle_ties()
        self._describe_new_shapes()
        self.result.elsewhere = placement.elsewhere
        return self.result

    def _misfit(self, layer: Layer, module: str) -> str:
        key = layout.weight_key(module, self.base)
        if key not in self.base:
            return f"{module} has no weight"
        # An embedding that was resized for training comes with the adapter.
        return layout.misfit(layer, key, self.saved_shapes.get(child(layer.name, leaf(key)), self.base[key].shape))

    def _require_every_block(self, placed: Mapping[Layer, str]) -> None:
        """A shallower model's adapter fits the first blocks of a deeper one, but its config asks for them all."""
        examples = {pattern(module): layer for layer, module in placed.items()}
        blocks = self.config.get("num_hidden_layers")
        bare = []
        for module in sorted(self.modules - set(placed.values())):
            if pattern(module) not in examples:
                continue
            layer = examples[pattern(module)]
            numbers = [segment for segment in module.split(".") if segment.isdigit()]
            if isinstance(blocks, int) and numbers and int(numbers[0]) >= blocks:  # stored, but not in the model
                continue
            name = pattern(layer.name_in_config)
            for number in numbers:
                name = name.replace("*", number, 1)
            weight = self.base.get(child(module, "weight"))
            if weight and len(weight.shape) > 1 and layer.config.targets(name):
                bare.append(module)
        if bare:
            detail = f"Its config asks for {short_list(bare)} too, and it has no factors for them."
            raise wrong_base(self.base_name, detail)

    def _take_saved(self, finder: Finder) -> None:
        """What PEFT loads into the base reaches every tied name; a trained copy of a module has only its own."""
        shared: dict[str, str] = {}
        copies: dict[str, str] = {}
        for key, saved in self.adapter.saved.items():
            name = self._place_of(saved.name, finder)
            is_copy = _is_copy(saved)
            if not saved.holder and not self.adapter.holds_its_base:
                is_copy = self.adapter.config.keeps_a_copy_of(saved.name)
            chosen = copies if is_copy else shared
            if name in chosen:  # PEFT saves a resized embedding under two names
                self.result.superseded.append(chosen[name])
            chosen[name] = key
        self.result.superseded += [key for name, key in shared.items() if name in copies]
        for names in self.ties:
            if given := [shared[name] for name in names if name in shared]:
                shared = dict.fromkeys(names, given[0]) | shared
        for name, key in (shared | copies).items():
            self.state[name] = self._replacement(name, key)
            self.result.sources[name] = [key]
        if self.result.sources and not self.adapter.holds_its_base:
            self.result.notes.append(f"Taken whole from the adapter: {short_list(self.result.sources)}.")

    def _place_of(self, name: str, finder: Finder) -> str:
        module = finder.find(parent(name)) or parent(name)
        old = child(module, OLD_LEAVES.get(leaf(name), leaf(name)))
        return old if old in self.base else child(module, leaf(name))

    def _is_new_head(self, name: str, key: str) -> bool:
        """Anything else that the base lacks, such as a part of a block, shows that it is another base."""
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
        if value.shape[1:] != old.shape[1:] or len(value.shape) != len(old.shape):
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
        self.result.sources.setdefault(key, []).extend(name for part, name in layer.keys.items() if part != "bias")
        if "bias" in layer.keys:
            bias_key = key.removesuffix("weight") + "bias"
            bias = self.state.get(bias_key)
            if not isinstance(bias, Tensor) or bias.count != layer.outputs or "magnitude" in layer.keys:
                raise unsupported(f"lora_bias on {layer.name}, where the base has no bias to take it,")
            self.state[bias_key] = merged_bias(bias_key, bias, layer, scale)
            self.result.sources.setdefault(bias_key, []).append(layer.keys["bias"])

    def _require_one_vocabulary(self) -> None:
        """Training resizes the embedding and the head together. If the adapter brings just one, its base differed."""
        rows: dict[int, int] = {}
        for key in token_tables(self.base):
            old, new = self.base[key].shape[0], self.state[key].shape[0]
            if rows.setdefault(old, new) != new:
                other = new if new != old else rows[old]
                raise wrong_base(self.base_name, f"It has {other:,} tokens, and the base has {old:,}.")

    def _settle_ties(self) -> None:
        """The result must compute what the adapted model did, so two names that now differ are untied."""
        tie, groups = self.tie, list(self.ties)
        if tie and tie.is_stored and self.result.sources.keys() & {tie.embedding, tie.head}:
            is_known = any(tie.head in names for names in groups)
            if not is_known and have_same_values(self.base[tie.embedding], self.base[tie.head]):
                groups.append([tie.embedding, tie.head])
        is_untied = False
        for names in groups:
            if all(self._are_alike(names[0], name) for name in names[1:]):
                self.state.update(dict.fromkeys(names, self.state[names[0]]))
                continue
            self.result.notes.append(f"The adapter treats {short_list(names)} differently, so they are no longer tied.")
            is_untied = is_untied or (tie is not None and tie.embedding in names)
        if tie and is_untied and not tie.can_untie:
            raise unsupported(f"its own {tie.embedding} or head, which {model_class(self.config)} ties together,")
        if is_untied and self.config:
            self.result.config_changes["tie_word_embeddings"] = False
        # A head that is still tied is written only where its name is sure to fit the other keys.
        if tie and not tie.is_stored and not is_untied and tie.head not in self.result.sources:
            if not tie.can_untie or "." not in parent(tie.embedding):
                del self.state[tie.head]

    def _are_alike(self, first: str, second: str) -> bool:
        return have_same_values(self.state[first], self.state[second], tolerance=1e-6)

    def _describe_new_shapes(self) -> None:
        for name in self.result.sources:
            new, old = self.state[name], self.base.get(name)
            if not isinstance(new, Tensor) or len(new.shape) != 2 or (old and old.shape == new.shape):
                continue
            was = f"was {shape_text(old.shape)}" if old else "is new"
            self.result.notes.append(f"{name} {was}, with {counted(new.shape[0], 'row')} in the adapter.")
            old_rows = old.shape[0] if old else None
            self.result.config_changes |= changes_for(self.config, self.adapter.config, name, old_rows, new.shape[0])


def _require_single_application(layer: Layer) -> None:
    """Before 0.22, PEFT added the output projection of a MultiheadAttention twice."""
    if ".base_layer.out_proj." not in layer.keys["up"] or not layer.config.values:
        return
    release = [int(number) for number in re.findall(r"\d+", str(layer.config.values.get("peft_version")))[:2]]
    if release < [0, 22]:
        raise unsupported("MultiheadAttention as PEFT adapted it before 0.22")
