"""Points out access tokens and home folders among the stored settings, without printing them."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ...base.findings import Finding, Fix
from ...base.wording import short_list
from ...edits.redact import Redact
from ..check import Check, Stage
from ..context import CheckContext
from .companions import is_about_folder

CODES = {
    "secret": "An access token or a password lies among the stored settings, in the metadata, or in a small text file "
    "of the folder. It is never printed. The safe fix replaces it with `REMOVED`.",
    "home-path": "A stored setting holds the path of a home folder, which gives away a user name. The fix replaces "
    "that folder with `~`. A loader may follow such a path, so `--accept all` does not apply the fix.",
}


def check(context: CheckContext) -> Iterator[Finding]:
    in_folder = is_about_folder(context)
    edit = Redact("secret", in_folder)
    if places := tuple(edit.places(context.checkpoint)):
        yield Finding(
            "secret",
            "warning",
            "An access token or a password is stored with the weights",
            f"It is in {_listed(places)}, where anyone who has the checkpoint can read it. If the checkpoint has "
            "been shared, revoke the token.",
            places,
            Fix("Remove it", (edit,), evidence=places),
            is_caveat=True,
        )
    edit = Redact("home-path", in_folder)
    if places := tuple(edit.places(context.checkpoint)):
        fix = Fix("Replace the home folder with ~", (edit,), "review", evidence=places)
        is_swept_along = "all" in context.options.accept and "home-path" not in context.options.accept
        yield Finding(
            "home-path",
            "info",
            "A stored path gives away a user name",
            f"The path of a home folder is in {_listed(places)}. Remove it before you publish the checkpoint, "
            "unless a loader needs that path.",
            places,
            None if is_swept_along else fix,
            hint="--accept home-path removes it.",
            is_faithful=True,
        )


def _listed(places: tuple[str, ...]) -> str:
    """Lists the places without the settings that Lightning spells out in the name of each callback."""
    return short_list([re.sub(r"\{[^{}]*\}", "", place) for place in places])


def uncleaned_findings(context: CheckContext) -> Iterator[Finding]:
    """Gives the same findings for a file that is copied whole, where the fixes cannot be applied."""
    for finding in check(context):
        detail = f"{finding.detail} A copy that keeps the objects keeps this too."
        yield replace(finding, detail=detail, fix=None, hint="An export without --keep-objects can remove it.")


# The check is no part of the first stage, which also judges a file that is copied whole and so cannot be cleaned.
CHECK = Check("private_text", check, Stage.REPAIRS, CODES)
