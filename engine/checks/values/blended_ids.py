"""Finds position ids that a merge or a cast treated as weights."""

from collections.abc import Iterator

from ...base.findings import Finding, Fix, Topic
from ...base.lazy_numpy import Array, np
from ...base.wording import counted, short_list
from ...core.names import leaf
from ...core.tensor import Tensor, can_decode
from ...edits.fill import Initialise
from ..check import Check, Stage
from ..context import CheckContext

CODES = {
    "blended-ids": "A merge or a cast left `position_ids` a little off, so some tokens get another position's "
    "embedding. The fix counts from 0 again."
}
MOST_POSITIONS = 1 << 20


def check(context: CheckContext) -> Iterator[Finding]:
    tensors = context.checkpoint.weights.tensors
    ids = {
        key: tensor for key, tensor in tensors.items() if key.endswith("position_ids") and leaf(key) == "position_ids"
    }
    wrong = {key: count for key, tensor in ids.items() if (count := _wrong_positions(tensor))}
    if not wrong:
        return
    edits = tuple(Initialise(key, ids[key].shape, "int64", "range", learned=False, replaces=True) for key in wrong)
    yield Finding(
        "blended-ids",
        "warning",
        f"Position ids were blended or rounded ({counted(sum(wrong.values()), 'position')} wrong)",
        f"{short_list(wrong)} should count 0, 1, 2 and so on. Loading cuts a value such as 40.99999 down to 40, so "
        "that token gets its neighbour's position, without an error.",
        tuple(wrong),
        Fix("Count from 0 again", edits, "review"),
        topic=Topic.VALUES,
        is_faithful=True,
        is_caveat=True,
    )


def _wrong_positions(tensor: Tensor) -> int:
    """Counts the wrong ids. Values that are nothing like a count are meant to be as they are, and give 0."""
    is_readable = not tensor.is_absent and can_decode(tensor.dtype) and tensor.dtype.kind in ("float", "int")
    if not is_readable or not tensor.shape or not 0 < tensor.count <= MOST_POSITIONS:
        return 0
    values = tensor.values().astype(np.float64).reshape(-1, tensor.shape[-1])
    if not counts_upwards(values):
        return 0
    return int((np.trunc(values) != np.arange(tensor.shape[-1])).sum())


def counts_upwards(rows: Array) -> bool:
    """Returns whether each row is 0, 1, 2 and so on, but for the small errors of a blend or a cast."""
    expected = np.arange(rows.shape[-1])
    # A blend that was cut to an integer is one too low, and bfloat16 keeps eight bits.
    slack = 1 + expected / 128
    return not rows[:, 0].any() and bool((np.abs(rows - expected) <= slack).all())


CHECK = Check("blended_ids", check, Stage.REPAIRS, CODES, after=("stale_buffers",))
