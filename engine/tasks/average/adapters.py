"""Prepares the inputs of an average that are adapters."""

from collections.abc import Iterable, Sequence
from dataclasses import field
from itertools import chain

from ...base.findings import Finding
from ...base.frozen import frozen
from ...checks.context import Options
from ...core.architecture import Architecture
from ...core.checkpoint import Checkpoint
from ...groups.adapters.averaging import ready_to_average
from ...groups.adapters.config import METADATA_KEY
from ...groups.adapters.keys import has_factors
from ..fixing.bare_weights import bare_repair
from ..fixing.merge_offer import is_adapter


@frozen()
class Averageable:
    checkpoints: Iterable[Checkpoint]
    notices: Sequence[Finding] = ()
    metadata: dict[str, str] = field(default_factory=dict)  # that the mean must have


def averageable(
    checkpoints: Iterable[Checkpoint], shares: Sequence[float], target: Architecture | None, options: Options
) -> Averageable:
    """Adapters get factors whose plain mean is right. With their base as the target, each is merged later instead."""
    rest = iter(checkpoints)
    first = next(rest)
    checkpoints = chain([first], rest)
    has_adapter = is_adapter(first) or has_factors(first.weights.entries)
    if not has_adapter or (target and not has_factors(target.slots)):
        return Averageable(checkpoints)
    bare = [bare_repair(checkpoint, None, options).fixed for checkpoint in checkpoints]
    ready, notices = ready_to_average(bare, [share / sum(shares) for share in shares], options.lora_alpha)
    metadata = {key: value for key, value in ready[0].metadata.items() if key == METADATA_KEY}
    return Averageable(ready, notices, metadata)
