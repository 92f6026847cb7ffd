"""Reports the faults of the files beside a folder's weights."""

from collections.abc import Iterator

from ...base.findings import Finding, Fix, Severity, Topic
from ...base.wording import short_list
from ...core.checksums import checksum_finding
from ...core.package import DIFFUSERS, PEFT, Companion, Package, Role
from ...edits.folder import LeaveOut
from ...edits.whole import Resolve
from ...formats.model_folder.companions import MEANING_FILES, unread_config
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "damaged-companion": "A file beside the weights, such as the optimizer, the tokenizer or an fp16 variant, is cut "
    "or unreadable. The fix leaves it out.",
    "unsafe-companion": "A pickled file beside the weights would run code, or holds an access token. The safe fix "
    "leaves it out of the export.",
    "bad-encoding": "A config or a tokenizer file has a byte order mark or is UTF-16, which the libraries refuse or "
    "misread. The safe fix writes it as plain UTF-8.",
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
        if companion.fault:
            yield _damaged(context, name, companion, companion.fault)
    if "damaged-companion" in context.options.accept:  # Otherwise they are read later, along with the values.
        yield from failed_checksums(context)
    marked = [name for name, companion in package.companions.items() if companion.stored_encoding]
    if marked and "bad-encoding" not in context.checkpoint.resolved:
        yield _bad_encoding(marked)
    if _lacks_a_config(context, package):
        yield from _missing_config(package)
    others = [name for name in package.named(Role.CHECKPOINT) if not name.startswith(PEFT.safetensors_stem)]
    if others:
        detail = f"The library does not load {short_list(others, 10)} with the model. Open each to diagnose it."
        yield Finding("other-checkpoints", "info", "The folder holds other checkpoints too", detail, tuple(others))


def failed_checksums(context: CheckContext) -> Iterator[Finding]:
    """Reads the checkpoints among the folder's other files, such as its optimizer state."""
    package = context.checkpoint.package or Package()
    for name, companion in package.companions.items():
        if not companion.fault and not all(checksum.holds() for checksum in companion.checksums):
            yield _damaged(context, name, companion, checksum_finding([name]))


def _lacks_a_config(context: CheckContext, package: Package) -> bool:
    if package.library is PEFT or not package.weights or package.named(Role.CONFIG) or not is_about_folder(context):
        return False
    return not (context.target and context.target.pretrained)


def _missing_config(package: Package) -> Iterator[Finding]:
    """Reports a missing config if the folder's other files call for one.

    Bare weights need no config, but a folder with a tokenizer or a processor was saved with one.
    """
    title = "The folder has no config.json"
    if package.library is DIFFUSERS or any(name in package.companions for name in _SAVED_WITH_A_CONFIG):
        detail = "from_pretrained cannot build the model without it. Fetch it again, or choose a config as the target."
        yield Finding("bad-config", "warning", title, detail)
    elif package.named(Role.TRAINING):
        detail = (
            "Accelerate saves none, and needs none to resume. For from_pretrained, choose the config that the "
            "training started from as the target, and export a folder."
        )
        yield Finding("bad-config", "info", title, detail)


def _damaged(context: CheckContext, name: str, companion: Companion, fault: Finding) -> Finding:
    is_loaded = companion.role is Role.SUPPORT  # A module of sentence-transformers is part of the model.
    if (fault.topic is Topic.CODE or fault.code == "secret") and not is_loaded:
        return _unsafe(name, fault)
    if name in MEANING_FILES:
        return unread_config(name, fault)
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


def _unsafe(name: str, fault: Finding) -> Finding:
    runs_code = fault.topic is Topic.CODE
    fix = Fix(f"Leave {name} out", (LeaveOut(name, "It runs code" if runs_code else "It holds an access token"),))
    detail = f"{fault.detail} The model does not need the file, so it is not copied into an export."
    severity: Severity = "error" if runs_code else "warning"
    return Finding("unsafe-companion", severity, f"{name}: {fault.title}", detail, (name,), fix, is_caveat=True)


def _bad_encoding(names: list[str]) -> Finding:
    return Finding(
        "bad-encoding",
        "error",
        f"The libraries cannot read the encoding of {short_list(names)}",
        "The text has a byte order mark or is UTF-16, as Notepad and PowerShell save it. Only plain UTF-8 is read.",
        tuple(names),
        Fix("Write plain UTF-8", (Resolve("bad-encoding"),)),
        symptom=f"OSError: It looks like the config file at '{names[0]}' is not a valid JSON file.",
        is_faithful=True,
    )


def is_about_folder(context: CheckContext) -> bool:
    """Returns whether a library is to load a folder, as opposed to a state dict being loaded strictly."""
    options = context.options
    if options.as_folder is not None:
        return options.as_folder
    return bool(context.checkpoint.package) and not options.weights_only


CHECK = Check("companions", check, Stage.FILE, CODES)
