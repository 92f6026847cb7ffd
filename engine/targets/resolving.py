"""Turns the text of a target, such as timm:resnet50 or model.py:Net, into an Architecture."""

import difflib
from dataclasses import replace

from ..base.wording import short_list
from ..core.architecture import Architecture
from ..core.checkpoint import Checkpoint
from ..probe.client import Probe
from . import catalogue
from .kinds import config_file, library, pasted_error, saved_file, user_code
from .kinds.saved_file import from_checkpoint
from .request import TargetRequest, bad_target

__all__ = ["KINDS", "TargetRequest", "from_checkpoint", "resolve"]

# The first kind that matches a target is the one that resolves it.
KINDS = (
    library.KIND,
    pasted_error.KIND,
    user_code.KIND,
    config_file.KIND,
    saved_file.KIND,
)


def resolve(request: TargetRequest, probe: Probe, checkpoint: Checkpoint) -> Architecture:
    """Returns the model that a target means. Several kinds of target need the checkpoint to tell which that is."""
    kind = next((kind for kind in KINDS if kind.matches(request)), None)
    if kind is None:
        close = difflib.get_close_matches(request.spec[:200], catalogue.specs(), 3, 0.5)
        kinds = f"A target can be {', '.join(kind.title for kind in KINDS[:-1])} or {KINDS[-1].title}."
        title = f"{request.spec[:200]} is neither a file nor a known model"
        raise bad_target(title, f"Did you mean {short_list(close)}?" if close else kinds)
    if (request.args or request.config) and not kind.takes_arguments:
        raise bad_target(f"This target is {kind.title}, so it takes no arguments and no config")
    target = kind.resolve(request, probe, checkpoint)
    return (
        replace(target, build={**target.build, "assumed": sorted(request.assumed)})
        if target.build and request.assumed
        else target
    )
