"""Finds the layer of a base that each layer of an adapter was trained on.

The two may differ by a prefix, by underscores for dots, or by a renaming that their library makes.
Nothing is paired by shape.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ...base.findings import Finding, Refusal, Topic
from ...base.frozen import frozen
from ...base.progress import cancellable
from ...base.wording import counted, short_list
from . import unet_names
from .adapter import Layer

# Words that a model's holder adds, and that say nothing of which part is meant.
_HOLDERS = {"model", "module", "transformer", "net", "backbone", "diffusion"}
Spelling = Callable[[str], str]
Misfit = Callable[[Layer, str], str]  # why a layer does not fit a module of the base, or nothing


@frozen()
class Finder:
    """Takes `old` off the front of a name and puts `new` there."""

    modules: dict[str, str | None]  # by their spelling for comparison; None if two are spelled alike
    spell: Spelling
    old: str = ""
    new: str = ""

    def find(self, name: str) -> str | None:
        name = self.spell(name)
        moved = self.modules.get(self.new + name.removeprefix(self.old)) if name.startswith(self.old) else None
        return moved or self.modules.get(name)

    def module_of(self, layer: Layer) -> str | None:
        return self.find(layer.name) or self.find(layer.module)


@frozen()
class Placement:
    modules: dict[Layer, str]
    finder: Finder  # for the tensors that the adapter holds whole
    elsewhere: list[Layer]  # those of a pipeline's components that the base is not


def place(
    layers: Sequence[Layer], modules: Collection[str], misfit: Misfit, base_name: str, rename: Spelling = str
) -> Placement:
    """Finds each layer's module, or raises a Refusal. `rename` gives the name that a library has for it today."""
    if not layers:
        return Placement({}, Finder({module: module for module in modules}, rename), [])
    components: dict[str, list[Layer]] = {}
    for layer in layers:
        is_text = layer.component.startswith("text_encoder")
        components.setdefault(layer.component if is_text else "", []).append(layer)
    placed: dict[str, dict[Layer, str]] = {}
    finders = {}
    for component, members in components.items():
        finders[component] = _best_finder(members, modules, misfit, base_name, rename)
        found = _fitting(finders[component], members, misfit)
        if len(found) == len(members):
            placed[component] = found
        elif found:
            raise _made_for_another(members, finders[component], misfit, base_name)
    if not placed:
        first = min(components)
        raise _made_for_another(components[first], finders[first], misfit, base_name)
    if _share_a_module(placed) and base_name in placed:  # two text encoders, of which the folder's name tells one
        placed = {base_name: placed[base_name]}
    if _share_a_module(placed):
        raise wrong_base(base_name, "Two of the adapter's layers would go into one layer of it.")
    where = {layer: module for found in placed.values() for layer, module in found.items()}
    return Placement(where, finders[min(placed)], [layer for layer in layers if layer not in where])


def wrong_base(base_name: str, detail: str, keys: Sequence[str] = ()) -> Refusal:
    title = f"The adapter was made for another model than {base_name}"
    finding = Finding("wrong-architecture", "error", title, detail, tuple(keys), topic=Topic.KEYS)
    return Refusal([replace(finding, doubts_target=True, rejects_target=True)])


def _share_a_module(placed: dict[str, dict[Layer, str]]) -> bool:
    return max(Counter(module for found in placed.values() for module in found.values()).values()) > 1


def _fitting(finder: Finder, layers: Sequence[Layer], misfit: Misfit) -> dict[Layer, str]:
    found = {layer: finder.module_of(layer) for layer in cancellable(layers)}
    return {layer: module for layer, module in found.items() if module and not misfit(layer, module)}


def _best_finder(
    layers: Sequence[Layer], modules: Collection[str], misfit: Misfit, base_name: str, rename: Spelling
) -> Finder:
    names = [layer.module for layer in layers]
    if unet_names.has_original_names(names) != unet_names.has_original_names(modules):
        depth = unet_names.depth_of(modules)
        return _search(
            layers, modules, misfit, base_name, lambda name: unet_names.as_diffusers(_flat(name), depth), "_"
        )
    if not any("." in name for name in names) or not any("." in module for module in modules):
        return _search(layers, modules, misfit, base_name, _flat, "_")
    return _search(layers, modules, misfit, base_name, rename, ".")


def _flat(name: str) -> str:
    return name.replace(".", "_")


def _search(
    layers: Sequence[Layer],
    modules: Collection[str],
    misfit: Misfit,
    base_name: str,
    spell: Spelling,
    separator: str,
) -> Finder:
    """Finds the change of prefix that places most layers."""
    names = [layer.module for layer in layers]
    index: dict[str, str | None] = {}
    for module in cancellable(modules):
        spelled = spell(module)
        index[spelled] = None if spelled in index else module
    plain = Finder(index, spell)
    if all(plain.module_of(layer) for layer in layers):
        return plain
    longest = spell(max(names, key=len))
    moves = {_prefixes(longest, module, separator) for module in cancellable(index)}
    finders = [plain, *(replace(plain, old=move[0], new=move[1]) for move in sorted(filter(None, moves)))]
    results = [_fitting(finder, layers, misfit) for finder in finders]
    complete = [found for found in results if len(found) == len(layers)]
    if any(found != complete[0] for found in complete):
        places = short_list([found[layers[0]] for found in complete])
        raise wrong_base(base_name, f"It was made for one part of it, and {layers[0].name} could be any of {places}.")

    def score(number: int) -> tuple[int, int]:
        return len(results[number]), sum(finders[number].find(name) is not None for name in names)

    return finders[max(range(len(finders)), key=score)]


def _prefixes(name: str, module: str, separator: str) -> tuple[str, str] | None:
    """Returns what each name has before their common end, if they can be one layer seen from two holders."""
    ours, theirs = name.split(separator), module.split(separator)
    common = 0
    while common < min(len(ours), len(theirs)) and ours[-1 - common] == theirs[-1 - common]:
        common += 1
    old, new = ours[: len(ours) - common], theirs[: len(theirs) - common]
    if not common or any(word.isdigit() for word in old):
        return None
    if old and (new or common == 1) and set(old) - _HOLDERS != set(new) - _HOLDERS:
        return None
    return "".join(word + separator for word in old), "".join(word + separator for word in new)


def _made_for_another(layers: Sequence[Layer], finder: Finder, misfit: Misfit, base_name: str) -> Refusal:
    reasons = {}
    for layer in layers:
        module = finder.module_of(layer)
        reason = misfit(layer, module) if module else f"There is no {layer.name}"
        if reason:
            reasons[layer.keys["down"]] = reason
    detail = (
        f"Of its {counted(len(layers), 'layer')}, {len(reasons):,} cannot be placed. {next(iter(reasons.values()))}."
    )
    if made_for := layers[0].config.values.get("base_model_name_or_path"):
        detail += f" Its config names {made_for} as its base."
    return wrong_base(base_name, detail, list(reasons))
