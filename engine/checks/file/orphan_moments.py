"""Finds MindSpore's optimizer state for a layer that was removed or resized after training."""

from collections.abc import Iterator

from ...base.findings import Finding, Fix
from ...base.wording import counted, short_list
from ...core.tree import at, shape_of
from ...core.weights import is_moment, moment_owner
from ...edits.keys import Drop
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "orphan-moments": "MindSpore optimizer state whose weight is gone or has another shape. Its loader matches names "
    "by their ends, and would load it as that weight. The fix drops it."
}


def check(context: CheckContext) -> Iterator[Finding]:
    weights = context.checkpoint.weights
    if not context.checkpoint.framework.flat_optimizer_state or not weights.entries or context.options.weights_only:
        return
    orphans = []
    for key, value in at(context.checkpoint.tree, weights.route).items():
        if key not in weights.entries and is_moment(key):
            owner = moment_owner(key, weights.entries)
            if owner is None or weights.shapes[owner] != shape_of(value):
                orphans.append(key)
    if orphans:
        yield Finding(
            "orphan-moments",
            "warning",
            f"Some optimizer state is for weights that are gone or resized ({counted(len(orphans), 'tensor')})",
            f"This concerns {short_list(orphans)}. MindSpore's loader fills a missing weight from any name that ends "
            "like it, so it would load a moment as that weight, without an error.",
            tuple(orphans),
            Fix("Drop them", (Drop(orphans),), "review", "lossy", tuple(orphans)),
            is_faithful=True,
            is_caveat=True,
        )


CHECK = Check("orphan_moments", check, Stage.REPAIRS, CODES, after=("weight_sets",))
