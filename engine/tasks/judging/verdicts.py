"""Puts a library's judgement into the words of a proof, or into the refusal that discards an export."""

from collections.abc import Collection, Sequence

from ...base.findings import Finding, Fix, Refusal, Topic
from ...export.proof import Claim

SAME_OUTPUTS = "same-outputs"
SAME_WEIGHTS = "same-weights"
_QUESTION = "Whether it computes what the source did"


def not_compared(reference: str, why: str) -> Claim:
    return Claim(_QUESTION, f"It was not compared with {reference}: {why.rstrip('.')}.", confirmed=False)


def difference(reference: str, detail: str, keys: Sequence[str], accept: Collection[str]) -> Claim:
    """Raises a Refusal, unless the user has accepted a difference by its name. To accept all fixes is not enough."""
    title = f"The export does not compute what {reference} does"
    if "outputs-differ" in accept:
        return Claim(_QUESTION, f"{title}. {detail}", confirmed=False)
    fix = Fix("Export anyway", (), "review", "needs training")
    raise Refusal([Finding("outputs-differ", "error", title, detail, tuple(keys), fix, topic=Topic.VALUES)])


def share_in_words(error: float) -> str:
    if error >= 10:
        return "far more than the largest output value"
    amount = f"{100 * error:.2g} %" if 1e-4 <= error < 1 else f"{error:.0%}" if error >= 1 else f"{error:.0e}"
    return f"{amount} of the largest output value"
