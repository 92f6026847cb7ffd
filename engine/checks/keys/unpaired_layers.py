"""Finds that the file holds the values which the model lacks, in layers that names and shapes cannot pair."""

from collections.abc import Iterator

from ...base.findings import Finding, Topic
from ...base.wording import short_list
from ...core.names import summarise
from ...matching.leftovers import is_rearranged
from ..check import Check, Stage, has_target
from ..context import CheckContext
from ..shapes.wrong_architecture import undecided

CODES = {
    "unpaired-layers": "The matrices that the model lacks hold as many values as those that have no place, so the "
    "layers are probably fused or split in another way. A run beside the source model pairs them.",
}


def check(context: CheckContext) -> Iterator[Finding]:
    """Stops the later checks, whose offer to drop these layers and make up others would ruin the model."""
    fit = context.fit
    if not context.target or not is_rearranged(context.checkpoint.weights.shapes, context.target, fit):
        return
    if undecided(context) and not fit.mismatched:  # Later checks list these keys, which can be paired by hand.
        return
    in_file = short_list(summarise([*fit.unexpected, *fit.mismatched]))
    in_model = short_list(summarise([*fit.missing, *fit.mismatched]))
    yield Finding(
        "unpaired-layers",
        "error",
        "The file and the model divide the same number of weights into other layers",
        f"The file has {in_file}, and the model has {in_model}. One side may keep a layer for each gate or head where "
        "the other has one for all. Names and shapes cannot show which rows belong where. Give the model that the "
        "file was made with, and a run of both models pairs the layers.",
        (*fit.unexpected, *fit.mismatched, *fit.missing),
        symptom=f'Missing key(s) in state_dict: "{fit.missing[0]}"',
        hint="Name that model with --source-arch.",
        topic=Topic.KEYS,
        stops_checks=True,
    )


CHECK = Check("unpaired_layers", check, Stage.MISFITS, CODES, applies=has_target, after=("positions",))
