"""Offers to merge an adapter into a checkpoint that is already open."""

from ...base.findings import Finding, Refusal
from ...checks.adapters.faults import ignored_by_peft, never_trained
from ...checks.adapters.offers import merge_offer, other_base_name
from ...core.checkpoint import Checkpoint
from ...edits.adapter import MergeAdapter
from ...groups.adapters import keys as spelling
from ...groups.adapters.adapter import read_adapter
from ...groups.adapters.config import is_pefts_file


def is_adapter(checkpoint: Checkpoint) -> bool:
    """Returns whether it is an adapter alone, of any method, and so needs a base."""
    keys = checkpoint.weights.entries
    if spelling.has_factors(keys):
        return spelling.is_adapter(keys)
    return is_pefts_file(checkpoint) or bool(spelling.other_method(keys))


def alpha_to_suggest(adapter: Checkpoint) -> int | None:
    """Returns the rank, to suggest as alpha when the user must be asked, or None if the files state alpha."""
    return next((layer.rank for layer in read_adapter(adapter).layers if layer.stated_alpha is None), None)


def offer_merge(
    base: Checkpoint, adapter: Checkpoint, strength: float = 1.0, alpha: float | None = None
) -> list[Finding]:
    """Returns the finding whose fix merges it into `base`, and then any warnings. Raises a Refusal if none can."""
    parsed = read_adapter(adapter)
    if is_pefts_file(adapter) and (faults := list(ignored_by_peft(parsed, renames=False))):
        raise Refusal(faults)
    offer = merge_offer(base, MergeAdapter(None, adapter, strength, alpha))
    return [offer, *never_trained(parsed), *other_base_name(parsed, base)]
