"""Keeps a sound file that only its own library opens from being "repaired" into one that the library cannot open."""

from collections.abc import Iterator

from ...base.findings import Finding, Fix, Topic
from ...edits.whole import Resolve
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "own-format": "The file is a TorchScript program, or an archive with a model's settings, such as TabNet's. That is "
    "no fault, but its own loader cannot open an export. So an export stops until `--weights-only`, a format for "
    "weights alone or a target says that the weights are what is wanted.",
}


def check(context: CheckContext) -> Iterator[Finding]:
    own = context.checkpoint.own_format
    options = context.options
    if not own or options.weights_only or context.target or "own-format" in context.checkpoint.resolved:
        return
    is_export = options.as_folder is not None
    fix = Fix("Export the weights alone", (Resolve("own-format"),), "review", "lossy", (f"{own.loader} will fail",))
    keep = " To keep the program, use --keep-objects." if context.checkpoint.pickled else ""
    yield Finding(
        "own-format",
        "error" if is_export else "info",
        f"The file is {own.kind}",
        f"Load it with {own.loader}. An export would hold the weights without {own.rest}, and that loader could not "
        "open it.",
        fix=fix,
        hint=f"For the weights alone, use --weights-only.{keep}",
        topic=Topic.LOADER,
        is_faithful=True,
        is_caveat=True,
    )


CHECK = Check("own_format", check, Stage.REPAIRS, CODES)
