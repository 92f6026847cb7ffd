"""The files beside a folder's weights."""

from collections.abc import Iterator

from ...base.findings import Finding, Fix, Severity
from ...base.wording import short_list
from ...core.checksums import checksum_finding
from ...core.package import DIFFUSERS, PEFT, Companion, Package, Role
from ...edits.folder import LeaveOut
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "damaged-companion": "A file beside the weights, such as the optimizer, the tokenizer or an fp16 variant, is cut "
    "or unreadable. The fix leaves it out.",
    "other-checkpoints": "The folder holds further checkpoints, which its library does not load. Open them one by one.",
}
_SAVED_WITH_A_CONFIG = ("tokenizer_config.json", "generation_config.json", "preprocessor_config.json")
_EFFECTS = {
    Role.CONFIG: "The library cannot build the model without it.",
    Role.SUPPORT: "Whatever reads it will fail.",
    Role.TRAINING: "The model loads, but training cannot resume from this folder.",
    Role.CHECKPOINT: "The folder's own model does not need it.",
    Role.VARIANT: "The model loads, unless that variant or format is asked for.",
}


def check(context: CheckContext) -> Iterator[Finding]:
    package = context.checkpoint.package
    if not package:
        return
    for name, companion in package.companions.items():
        fault = companion.fault
        if not fault and context.options.deep and not all(checksum.holds() for checksum in companion.checksums):
            fault = checksum_finding([name])
        if fault:
            yield _damaged(context, name, companion, fault)
    if _lacks_its_config(context, package):
        detail = "from_pretrained cannot build the model without it. Fetch it again, or choose a config as the target."
        yield Finding("bad-config", "warning", "The folder has no config.json", detail)
    others = [name for name in package.named(Role.CHECKPOINT) if not name.startswith(PEFT.safetensors_stem)]
    if others:
        detail = f"{short_list(others, 10)}. The library does not load them with the model; open each to diagnose it."
        yield Finding("other-checkpoints", "info", "The folder holds other checkpoints too", detail, tuple(others))


def _lacks_its_config(context: CheckContext, package: Package) -> bool:
    """Bare weights need none, but a folder with a tokenizer or a processor was saved with one."""
    if package.library is PEFT or not package.weights or package.named(Role.CONFIG) or not is_about_folder(context):
        return False
    if context.target and context.target.pretrained:
        return False
    return package.library is DIFFUSERS or any(name in package.companions for name in _SAVED_WITH_A_CONFIG)


def _damaged(context: CheckContext, name: str, companion: Companion, fault: Finding) -> Finding:
    # It is no obstacle to taking the weights out of the folder.
    is_needed = companion.role not in (Role.CHECKPOINT, Role.VARIANT) and is_about_folder(context)
    severity: Severity = "error" if is_needed else "warning"
    title = f"{name}: {fault.title}"
    detail = f"{fault.detail} {_EFFECTS[companion.role]}".strip()
    if companion.role is Role.CONFIG:
        if context.target and context.target.pretrained:  # whose config takes its place
            severity = "warning"
        detail += " Mend it, or choose a sound config as the target."
        return Finding("bad-config", severity, title, detail, (name,))
    fix = Fix(f"Leave {name} out", (LeaveOut(name),), "review", "lossy")
    return Finding("damaged-companion", severity, title, detail, (name,), fix)


def is_about_folder(context: CheckContext) -> bool:
    """Whether the question is if a library loads a folder, and not if a state dict loads strictly."""
    options = context.options
    if options.as_folder is not None:
        return options.as_folder
    return bool(context.checkpoint.package) and not options.weights_only


CHECK = Check("companions", check, Stage.FILE, CODES)
