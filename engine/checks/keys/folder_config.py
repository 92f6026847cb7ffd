"""Compares a folder with its config, as its library would load it."""

from collections.abc import Iterator
from dataclasses import replace

from ...base.findings import Finding, Fix, Topic
from ...base.wording import counted, shape_text, short_list
from ...core.architecture import Architecture
from ...core.configs import config_size
from ...core.names import summarise
from ...edits.keys import Drop
from ...edits.whole import Configure
from ...groups.discovery import loads_quantized
from ...targets.as_loaded import as_loaded, reconfigured
from ...targets.own import corrected_sizes
from ..check import Check, Stage, has_target
from ..context import CheckContext
from ..file.companions import is_about_folder

CODES = {
    "unused-keys": "The folder holds a head for another task, which `from_pretrained` passes over with a warning.",
    "spare-keys": "The folder lacks a pooler or a pre-training mask token, which `from_pretrained` makes anew.",
}


def with_target_as_loaded(context: CheckContext, target: Architecture | None) -> CheckContext:
    """Respells the target as the library would load this file. That depends on the keys, so it follows each fix."""
    if not context.target or not target or not target.pretrained:
        return context
    if context.options.loads_strictly:
        return replace(context, target=reconfigured(target, context.checkpoint))
    # Only from_pretrained builds the layers that a quantized config names.
    is_quantized = loads_quantized(target) and context.options.as_folder is None
    if not target.pretrained.is_own and not is_about_folder(context) and not is_quantized:
        return context
    return replace(context, target=as_loaded(target, context.checkpoint))


def check(context: CheckContext) -> Iterator[Finding]:
    rules = context.target.pretrained if context.target else None
    if not rules:
        return
    if rules.is_own and context.fit.mismatched:
        yield from _stale_config(context)
    if not rules.outcome:
        return
    if unused := rules.outcome.unused:
        lines = summarise(unused)
        title = f"from_pretrained passes over {counted(len(unused), 'key')}"
        detail = f"{short_list(lines)}. They look like a head for another task. An export keeps them."
        if rules.is_own:
            yield Finding("unused-keys", "info", title, detail, unused, topic=Topic.KEYS)
        else:
            fix = Fix("Drop", (Drop(unused),), "review", "lossy", tuple(lines))
            yield Finding("unexpected-keys", "info", title, detail, unused, fix, topic=Topic.KEYS)
    if anew := rules.outcome.made_anew:
        title = f"from_pretrained makes up {counted(len(anew), 'key')}"
        detail = f"{short_list(anew)}. Only pre-training, or the model's pooler_output, would use them."
        yield Finding("spare-keys", "info", title, detail, anew, topic=Topic.KEYS)


def _stale_config(context: CheckContext) -> Iterator[Finding]:
    """Offers to correct a config beside which resized weights were saved. The weights are right."""
    target = context.target
    assert target and target.pretrained
    changes = corrected_sizes(target, context.checkpoint)
    if not changes:
        return
    keys = tuple(context.fit.mismatched)
    lines = tuple(f"{name}: {config_size(target.pretrained.config, name)} → {size}" for name, size in changes.items())
    stored, wanted = context.checkpoint.weights.shapes[keys[0]], target.slots[keys[0]].shape
    arguments = short_list([f"{name}={size}" for name, size in changes.items()])
    edits = tuple(Configure(name, size) for name, size in changes.items())
    yield Finding(
        "shape-mismatch",
        "error",
        "config.json gives other sizes than the weights have",
        f"{keys[0]} is {shape_text(stored)}, and {shape_text(wanted)} by the config. The weights need {arguments}.",
        keys,
        Fix("Correct the config", edits, "review", evidence=lines),
        symptom=f"size mismatch for {keys[0]}",
        is_faithful=True,
    )


CHECK = Check("folder_config", check, Stage.REPAIRS, CODES, applies=has_target, after=("stale_buffers",))
