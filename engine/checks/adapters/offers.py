"""Offers the merge or the conversion of an adapter as a fix, and says what it will do."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ...base.findings import Finding, Fix, Topic
from ...base.wording import counted, short_list
from ...core.checkpoint import Checkpoint
from ...edits.adapter import ConvertAdapter, MergeAdapter
from ...groups.adapters.adapter import Adapter, Layer

CODES = {
    "adapter-base": "The adapter's config names another base than the one given. The shapes fit, but an adapter is "
    "only right for the weights that it was trained on.",
}
_HUB_FOLDER = re.compile(r"models--.+?--(.+)")


def merge_offer(checkpoint: Checkpoint, edit: MergeAdapter) -> Finding:
    """Raises a Refusal that says why, if the edit cannot be applied to the checkpoint."""
    plan = edit.plan(checkpoint)
    merge, layers = plan.merge, list(plan.merge.scales)
    kind = "DoRA" if any("magnitude" in layer.keys for layer in layers) else "LoRA"
    summary = (
        f"The merge adds {counted(len(layers), f'{kind} layer')} of rank {_span(layer.rank for layer in layers)} "
        f"to the base, with a scale of {_span(merge.scales.values())} and a strength of {edit.strength:g}."
    )
    notes = [summary, *_about_alpha(layers, edit.alpha), *merge.notes, *_about_the_rest(merge.elsewhere)]
    has_tokenizer = plan.holder.package and "tokenizer_config.json" in plan.holder.package.companions
    if "vocab_size" in merge.sizes and not has_tokenizer:
        notes.append("No tokenizer comes with the adapter, and the base's lacks any tokens that training added.")
    if kind == "DoRA" and edit.strength != 1:
        notes.append("As in PEFT, the strength scales the product and leaves DoRA's magnitudes as they are.")
    edit = replace(edit, leave_out=sorted({layer.component for layer in merge.elsewhere}))
    return Finding(
        "lora-adapter",
        "error",
        "An adapter to merge",
        " ".join(notes),
        tuple(key for layer in layers for key in layer.keys.values()),
        Fix("Merge the adapter", (edit,), "review", "lossy" if merge.elsewhere else "lossless", tuple(notes)),
        topic=Topic.KEYS,
        is_faithful=not merge.elsewhere,
        is_caveat=len(notes) > 1,
    )


def conversion_offer(checkpoint: Checkpoint, like: Checkpoint, strength: float, alpha: float | None) -> list[Finding]:
    """Offers the conversion, or nothing if the adapter already is what `like`'s loader expects."""
    edit = ConvertAdapter(like, strength, alpha)
    plan = edit.plan(checkpoint)
    entries = checkpoint.weights.entries
    if plan.state.keys() == entries.keys() and all(plan.state[key] is value for key, value in entries.items()):
        return []
    renamed = {old: new for old, new in plan.names.items() if old != new}
    notes = []
    if renamed:
        old, new = next(iter(renamed.items()))
        notes.append(f"{counted(len(renamed), 'key')} would change, as in {old} → {new}.")
    if plan.rescaled:
        notes.append(
            f"The target's loader applies another scale, so {counted(len(plan.rescaled), 'factor')} would be "
            f"multiplied by {_span(plan.rescaled.values())}; the products stay as they were trained."
        )
    notes += [*_about_alpha(list(plan.pairs), alpha), *_about_the_rest(plan.elsewhere)]
    is_whole = len(plan.names) + len(plan.absorbed) == len(entries)
    if not is_whole and not plan.elsewhere:
        notes.append("Only the adapter is kept, without the base's weights.")
    # Between a saved adapter and its own PeftModel, only the adapter's name comes or goes.
    is_safe = is_whole and not plan.rescaled and not like.files
    is_safe = is_safe and all(layer.is_pefts and layer.name == other.name for layer, other in plan.pairs.items())
    edit = replace(edit, leave_out=sorted({layer.component for layer in plan.elsewhere}))
    fix = Fix("Convert the adapter", (edit,), "review", "lossless" if is_whole else "lossy", tuple(notes))
    if is_safe:
        fix = replace(fix, safety="safe")
    title = f"The adapter has {'other names' if renamed else 'another scale'} than the target"
    keys = tuple(renamed or plan.rescaled)
    return [Finding("lora-adapter", "error", title, " ".join(notes), keys, fix, topic=Topic.KEYS, is_faithful=is_whole)]


def other_base_name(adapter: Adapter, base: Checkpoint) -> Iterator[Finding]:
    """Folders are renamed freely, so only a name from the hub, or the named base itself on this disk, is evidence."""
    made_for = adapter.config.values.get("base_model_name_or_path")
    if not isinstance(made_for, str) or not made_for.strip("./\\") or not base.files:
        return
    path = base.path.absolute()
    stated = [match[1] for part in path.parts if (match := _HUB_FOLDER.fullmatch(part))]
    if own := (base.config or {}).get("_name_or_path"):
        stated.append(_last_part(str(own)))
    if _last_part(made_for).lower() in {name.lower() for name in (*stated, *path.parts[-2:])}:
        return
    if stated or _is_a_model_here(made_for):
        title = f"The adapter was trained on {made_for}"
        detail = f"The base given is {stated[0] if stated else path.name}. Its shapes fit, but its values may not."
        yield Finding("adapter-base", "warning", title, detail, is_caveat=True)


def _is_a_model_here(name: str) -> bool:
    is_remote = name.replace("\\", "/").startswith("//")  # Windows would ask the network
    return not is_remote and os.path.isfile(Path(name, "config.json"))


def _last_part(name: str) -> str:
    return name.replace("\\", "/").rstrip("/").rpartition("/")[2]


def _about_alpha(layers: list[Layer], given: float | None) -> Iterator[str]:
    stated = [layer.stated_alpha for layer in layers]
    if given is not None and None not in stated and set(stated) != {given}:
        used = _span(alpha for alpha in stated if alpha is not None)
        yield f"Its own files state an alpha of {used}, which is used in place of the {given:g} that was given."


def _about_the_rest(elsewhere: list[Layer]) -> Iterator[str]:
    if elsewhere:
        names = short_list(sorted({layer.component or "the main model" for layer in elsewhere}))
        yield f"Its {counted(len(elsewhere), 'layer')} for {names} have no place here, and are left out."


def _span(numbers: Iterable[float]) -> str:
    ordered = sorted(numbers)
    low, high = f"{ordered[0]:.4g}", f"{ordered[-1]:.4g}"
    return low if low == high else f"{low} to {high}"
