"""Tells when the user's own loader expects another wrapping around the weights than the file has."""

from collections.abc import Iterator

from ...base.findings import Finding
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "loader-wrapping": "The target's code reads the weights from a Lightning checkpoint, or from under one key, and "
    "the file has no such wrapping. `--to lightning` and `--nest KEY` write it.",
}


def check(context: CheckContext) -> Iterator[Finding]:
    from ...export.forms import wrappings_needed  # A quick diagnosis with no target need not import the writers.

    for form in wrappings_needed(context.checkpoint, context.target):
        if form.nest:
            title, hint = f"The file has no weights under {form.nest!r}", f"--nest {form.nest} puts them there."
            yield Finding("loader-wrapping", "info", title, form.summary, hint=hint)
        else:
            detail = "The model is a LightningModule, and its load_from_checkpoint cannot read this file."
            hint = "--to lightning writes one that it can."
            yield Finding("loader-wrapping", "info", "This is not a Lightning checkpoint", detail, hint=hint)


CHECK = Check("loader_wrapping", check, Stage.FILE, CODES, applies=lambda context: bool(context.target))
