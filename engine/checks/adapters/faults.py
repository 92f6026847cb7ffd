"""Adapters that load without an error and do nothing."""

from collections.abc import Iterator

from ...base.findings import Finding, Fix
from ...base.wording import counted, short_list
from ...core.names import PRIVATE_WRAPPERS, WRAPPERS, without
from ...edits.keys import Rename
from ...groups.adapters.adapter import Adapter, Layer
from ...groups.adapters.arithmetic import is_zero
from ...groups.adapters.keys import PEFT_PREFIX, Part

CODES = {
    "ignored-adapter": "PEFT would load this adapter, skip its layers and run the bare base: the keys have the wrong "
    "prefix or names, or the config does not list them.",
    "untrained-adapter": "Every layer still has the zero factor that it began with, so it changes nothing.",
}
_SKIPS = "PeftModel.from_pretrained skips them with a warning at most, and runs the base without them."


def never_trained(adapter: Adapter) -> Iterator[Finding]:
    """Warns if every layer has a factor of zeros. The first few values of a trained adapter settle the question."""
    if all(is_zero(layer.tensors["up"]) or is_zero(layer.tensors["down"]) for layer in adapter.layers):
        detail = (
            f"Each of its {counted(len(adapter.layers), 'layer')} has a factor of zeros, as at the start of training, "
            "so they add nothing. It may have been saved too early, or from a model whose adapter was frozen."
        )
        keys = tuple(layer.keys["down" if layer.is_embedding else "up"] for layer in adapter.layers)
        yield Finding("untrained-adapter", "warning", "The adapter was never trained", detail, keys, is_caveat=True)


def ignored_by_peft(adapter: Adapter, renames: bool) -> Iterator[Finding]:
    """Finds the layers that PEFT would skip. `renames` says that the file is to stay PEFT's, so that names matter."""
    foreign = [layer for layer in adapter.layers if not _has_pefts_factors(layer)]
    if foreign:
        if renames:
            advice = "Convert it, with an adapter that PEFT saved as the target."
            yield _ignored("have another library's names", foreign, advice)
    elif unlisted := [layer for layer in adapter.layers if _is_unlisted(layer)]:
        yield _ignored("are not among its config's target_modules", unlisted, "Put back the config it was saved with.")
    elif magnitudes := [layer for layer in adapter.layers if _has_unused_magnitude(layer)]:
        yield _ignored("have DoRA's magnitudes, and its config lacks use_dora", magnitudes, "Set use_dora to true.")
    elif renames:
        yield from _misnamed(adapter)


def _has_pefts_factors(layer: Layer) -> bool:
    return layer.component in ("", "transformer") and (".lora_A." in layer.keys["down"] or layer.is_embedding)


def _is_unlisted(layer: Layer) -> bool:
    is_part_of_another = ".base_layer." in layer.keys["down"]  # the output projection of an adapted MultiheadAttention
    return not is_part_of_another and layer.is_unlisted


def _has_unused_magnitude(layer: Layer) -> bool:
    return "magnitude" in layer.keys and not layer.config.values.get("use_dora")


def _ignored(reason: str, layers: list[Layer], advice: str) -> Finding:
    title = f"PEFT would ignore {counted(len(layers), 'layer')} of this adapter"
    detail = f"They {reason}: {short_list([layer.name for layer in layers], 2)}. {_SKIPS} {advice}"
    keys = tuple(key for layer in layers for key in layer.keys.values())
    return Finding("ignored-adapter", "error", title, detail, keys, stops_checks=True)


def _misnamed(adapter: Adapter) -> Iterator[Finding]:
    proper = {key: _saved_key(key, part) for layer in adapter.layers for part, key in layer.keys.items()}
    if all(without(key, WRAPPERS) == without(new, WRAPPERS) for key, new in proper.items()):
        return  # a wrapper's name alone is the next check's
    for key, saved in adapter.saved.items():
        is_copy = saved.holder == "modules_to_save"
        proper[key] = PEFT_PREFIX + (saved.name if is_copy else _inside(key))
    names = {old: new for old, new in proper.items() if old != new}
    old, new = next(iter(names.items()))
    detail = f"Its keys are not those that PEFT saves, as in {old} for {new}. {_SKIPS}"
    # The model's own first layers may really be called base_model.model.
    is_guess = any(key.count(PEFT_PREFIX) > 1 for key in names)
    fix = Fix("Rename the keys", (Rename(names),), "review" if is_guess else "safe", evidence=(f"{old} → {new}",))
    has_clash = len(set(proper.values())) < len(proper)
    # Recent releases also take the keys as the model itself spells them.
    is_models_own = all(_is_default_spelling(key, proper[key]) for key in names)
    yield Finding(
        "ignored-adapter",
        "warning" if is_models_own else "error",
        f"{'Older releases of PEFT' if is_models_own else 'PEFT'} would ignore this adapter",
        detail,
        tuple(names.values()),
        None if has_clash else fix,
        symptom="Found missing adapter keys while loading the checkpoint",
        is_faithful=True,
        moves_tensors=True,
    )


def _is_default_spelling(key: str, proper: str) -> bool:
    return ".lora_" in key and key.replace(".default", "").removesuffix(".weight") == proper.removesuffix(".weight")


def _saved_key(key: str, part: Part) -> str:
    """Returns the key as save_pretrained writes it: under one prefix, and without the adapter's name."""
    stem, _, rest = _inside(key).rpartition(".lora_")
    factor = rest.partition(".")[0]
    is_bare = part == "magnitude" or factor.startswith("embedding")
    ending = "" if is_bare else ".bias" if part == "bias" else ".weight"
    return f"{PEFT_PREFIX}{stem}.lora_{factor}{ending}" if stem else PEFT_PREFIX + _inside(key)


def _inside(key: str) -> str:
    return without(key.rpartition(PEFT_PREFIX)[2], PRIVATE_WRAPPERS).removeprefix("module.")
