"""Finds layers with spectral norm whose u and v were averaged as if they were weights."""

from collections.abc import Iterator

from ...base.findings import Finding, Fix, Topic
from ...base.lazy_numpy import np
from ...base.wording import counted, short_list
from ...edits.singular_vectors import RecomputeSingularVectors
from ...groups import spectral_norm
from ...groups.discovery import groups_of
from ...groups.group import WeightGroup
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "shrunken-vectors": "An average has shortened the u and v of a spectral norm, so the layer's weight comes out too "
    "large. The fix computes them again.",
}
SHORTEST = 0.99  # Torch keeps u at length 1, and rounding it to bfloat16 takes less than this off.


def check(context: CheckContext) -> Iterator[Finding]:
    groups = [group for group in groups_of(context.checkpoint) if group.scheme == spectral_norm.SCHEME]
    lengths = {group: _length_of_u(group) for group in groups if not group.problem}
    shrunken = [group for group, length in lengths.items() if length < SHORTEST]
    if not shrunken:
        return
    keys = [group.key for group in shrunken]
    edits = tuple(RecomputeSingularVectors(list(group.pieces)) for group in shrunken)
    yield Finding(
        "shrunken-vectors",
        "error",
        f"The vectors of spectral norm are too short in {counted(len(keys), 'layer')}",
        f"They belong to {short_list(keys)}. The first u has length {lengths[shrunken[0]]:.2f} instead of 1, as "
        "happens when checkpoints are averaged tensor by tensor. In evaluation mode, such a layer's weight comes out "
        "too large.",
        tuple(keys),
        Fix("Compute u and v again from the weights", edits, "review"),
        topic=Topic.VALUES,
        is_faithful=True,
    )


def _length_of_u(group: WeightGroup) -> float:
    _, u, _ = group.pieces.values()
    return float(np.linalg.norm(u.values().astype(np.float64)))


CHECK = Check("shrunken_vectors", check, Stage.REPAIRS, CODES, applies=lambda context: not context.options.quick)
