"""Keeps what a run's review needs of one checkpoint, so that hundreds of them take little memory."""

import re
from collections.abc import Sequence
from dataclasses import field
from enum import Enum
from pathlib import Path

from ...base.findings import Finding, Topic, errors_in, obstacles
from ...base.frozen import frozen
from ...base.outcomes import outcome_of
from ...core.checkpoint import Checkpoint
from ...edits.training_state import training_state_size
from ...stats.fingerprints import Fingerprint, fingerprint_of
from ...stats.training import Training, training_of

_OPTIMIZER_STATE = re.compile(r"optim|exp_avg|moment", re.I)


class Health(Enum):
    """Says what state a save is in on disk. The worst comes first, and the values are the words that a user reads."""

    NAN = "Holds NaN"
    OPTIMIZER_NAN = "NaN in its optimizer"
    INCOMPLETE = "Incomplete"
    DAMAGED = "Damaged"
    FAULTY = "Has errors"
    UNCHECKED = "Not checked"
    FIXABLE = "Good after a safe fix"
    GOOD = "Good"

    @property
    def is_good(self) -> bool:
        return self in (Health.GOOD, Health.FIXABLE)

    @property
    def is_bad(self) -> bool:
        return not self.is_good and self is not Health.UNCHECKED

    @property
    def has_nan(self) -> bool:
        return self in (Health.NAN, Health.OPTIMIZER_NAN)


@frozen(eq=False)
class Save:
    path: Path
    health: Health
    reason: str = ""  # This is the title of the finding that decided its health.
    training: Training = field(default_factory=Training)
    size: int = 0
    training_state: int = 0  # So many of its bytes are the optimizer's.
    modified: int = 0
    fingerprint: Fingerprint | None = None

    @property
    def layout(self) -> bytes | None:
        return self.fingerprint.layout if self.fingerprint else None


def save_of(source: Checkpoint, findings: Sequence[Finding] | None) -> Save:
    """Sums a file up. `findings` are those of the file on disk, or None if it has not been checked yet."""
    health, reason = (Health.UNCHECKED, "") if findings is None else health_of(findings)
    if health is Health.FAULTY and source.has_finding(Topic.NO_CHECKPOINT) and source.path.is_dir():
        health = Health.INCOMPLETE  # The run was killed before it wrote this folder's weights.
    fingerprint = outcome_of(lambda: fingerprint_of(source))
    return Save(
        path=source.path,
        health=health,
        reason=reason,
        training=training_of(source),
        size=source.size,
        training_state=training_state_size(source),
        modified=source.modified,
        fingerprint=fingerprint if isinstance(fingerprint, Fingerprint) else None,
    )


def health_of(findings: Sequence[Finding]) -> tuple[Health, str]:
    """Returns the health, and the title of the finding that decided it."""
    non_finite = [finding for finding in findings if finding.code == "non-finite"]
    errors = obstacles(findings)
    causes = {
        Health.NAN: errors_in(non_finite),
        Health.INCOMPLETE: [error for error in errors if error.topic is Topic.CUT or error.loses_tensors],
        Health.DAMAGED: [error for error in errors if error.topic is Topic.VALUES],
        Health.FAULTY: errors,
        # The weights still work, but the first step after a resume would ruin them.
        Health.OPTIMIZER_NAN: [found for found in non_finite if any(map(_OPTIMIZER_STATE.search, found.keys))],
        # A run on a GPU tags every save with that device, which is no fault of the run.
        Health.FIXABLE: [error for error in errors_in(findings) if error.topic is not Topic.DEVICE],
    }
    return next(((health, found[0].title) for health, found in causes.items() if found), (Health.GOOD, ""))
