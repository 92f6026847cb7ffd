"""Records on a checkpoint that a conversion rests on a guess, so that the guess outlives the fix that made it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ..base.edit import Edit, Effect
from ..base.findings import Finding, Fix, Topic
from ..base.frozen import frozen
from ..base.wording import counted, short_list
from ..core.checkpoint import Checkpoint
from ..core.names import summarise

ORDER_CODE = "unconfirmed-order"
LAYOUT_CODE = "unconfirmed-layout"
EPS_CODE = "assumed-eps"
GUESS_CODES = (ORDER_CODE, LAYOUT_CODE, EPS_CODE)
_SUBJECTS = {ORDER_CODE: "The place of", LAYOUT_CODE: "The layout of", EPS_CODE: "The eps that is folded into"}


@frozen()
class Guess(Edit):
    """Adds a finding to the checkpoint: an error while the guess is open, and a warning once it is accepted.

    A later step with the same code and keys changes the guess's state. A confirmed guess has no finding.
    """

    op = "guess"
    effect = Effect.KEEPS
    code: str  # This is one of the three codes above.
    keys: Sequence[str]  # These are the model's keys.
    assumption: str = ""
    state: Literal["open", "accepted", "confirmed"] = "open"

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        if self.state == "open" and self.is_recorded_on(checkpoint):
            return checkpoint
        findings = [finding for finding in checkpoint.findings if not self._is_described_by(finding)]
        if self.state != "confirmed":
            findings.append(self.finding())
        return replace(checkpoint, findings=tuple(findings))

    def is_recorded_on(self, checkpoint: Checkpoint) -> bool:
        return any(map(self._is_described_by, checkpoint.findings))

    def _is_described_by(self, finding: Finding) -> bool:
        return finding.code == self.code and finding.keys == tuple(self.keys)

    def finding(self) -> Finding:
        facts = f"{self.assumption}. This concerns {short_list(summarise(self.keys))}."
        warning = Finding(
            self.code,
            "warning",
            f"{_SUBJECTS[self.code]} {counted(len(self.keys), 'key')} is a guess",
            f"{facts} The guess was accepted, and no run has confirmed it.",
            tuple(self.keys),
            topic=Topic.KEYS,
            assumes_target=True,
            is_faithful=True,
            is_caveat=True,
            withdrawn_by_run=True,
        )
        if self.state != "open":
            return warning
        return replace(
            warning,
            severity="error",
            detail=f"{facts} A wrong guess loads without an error and computes something else. To confirm or correct "
            "it, export with the model that made the file as the source model. Both are then run and compared.",
            fix=Fix("Accept the guess", (replace(self, state="accepted"),), "review"),
            hint=f"Name that model with --source-arch, or take the risk with --accept {self.code}.",
            is_caveat=False,
        )
