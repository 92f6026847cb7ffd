"""Decides what becomes of a conversion's guesses once the source model has been run, or could not be."""

from collections.abc import Iterable
from dataclasses import replace

from ...base.findings import Finding, Refusal, Topic
from ...checks.context import Options
from ...checks.diagnosis import is_accepted
from ...edits.base import apply_edits
from ...edits.guesses import Guess
from ..fixing.fixes import Repair
from ..fixing.run_results import OutputComparison

CODES = {
    "run-inconclusive": "A source model was named, but running it could neither confirm a guess nor pair the layers "
    "that are left. The message says why.",
}


def _is_confirmed(finding: Finding, comparison: OutputComparison) -> bool:
    is_covered = comparison.verdict == "same" and set(finding.keys).isdisjoint(comparison.unproved)
    return finding.withdrawn_by_run and is_covered


def confirmations(findings: Iterable[Finding], comparison: OutputComparison) -> list[Guess]:
    """Returns the edits that withdraw each guess which the run has confirmed."""
    confirmed = [finding for finding in findings if _is_confirmed(finding, comparison)]
    return [Guess(finding.code, finding.keys, state="confirmed") for finding in confirmed]


def settle_guesses(result: Repair, comparison: OutputComparison) -> Repair:
    """Removes the guesses that the run has confirmed from the findings, and records that in the recipe."""
    edits = confirmations(result.fixed.findings, comparison)
    findings = tuple(finding for finding in result.diagnosis.findings if not _is_confirmed(finding, comparison))
    return replace(
        result,
        diagnosis=replace(result.diagnosis, findings=findings),
        applied=[finding for finding in result.applied if not _is_confirmed(finding, comparison)],
        fixed=apply_edits(result.fixed, edits),
        edits=(*result.edits, *edits),
    )


def require_settled_guesses(result: Repair, options: Options) -> None:
    """Refuses a repair that rests on a guess which no run has confirmed and the user has not accepted."""
    guesses = [step for step in result.applied if step.withdrawn_by_run]
    if not all(is_accepted(guess, options) for guess in guesses):
        others = [finding for finding in result.diagnosis.findings if not finding.withdrawn_by_run]
        raise Refusal([*guesses, *others])


def explain_inconclusive_run(refusal: Refusal, comparison: OutputComparison) -> Refusal:
    """Adds why the run did not help, and removes any advice to name the source model, which the user has done."""
    findings = []
    for finding in refusal.findings:
        if finding.withdrawn_by_run and finding.fix:
            finding = replace(finding, hint=f"To take the risk, pass --accept {finding.code}.")
        elif "--source-arch" in finding.hint:
            finding = replace(finding, hint="")
        findings.append(finding)
    title = "Running the source model did not settle the conversion"
    reason = Finding("run-inconclusive", "warning", title, comparison.text, hint=comparison.hint, topic=Topic.KEYS)
    return type(refusal)([*findings, reason])
