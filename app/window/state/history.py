"""A document's revision, with the changes that it is made of, and the undo step from one revision to the next."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from PySide6.QtGui import QUndoCommand

from ....engine.base.edit import Edit
from ....engine.base.findings import Finding, Fix, Topic
from ....engine.base.wording import counted, printable
from ....engine.core.architecture import Architecture
from ....engine.core.checkpoint import Checkpoint
from ....engine.edits.whole import Decline
from ....engine.tasks.revision import Revision


@dataclass(frozen=True, eq=False)
class Change:
    """One line of the list of changes."""

    title: str
    edits: Sequence[Edit]
    cost: str = "lossless"
    finding: Finding | None = None  # that it fixes

    @classmethod
    def of(cls, finding: Finding, fix: Fix | None = None) -> "Change":
        fix = fix or finding.fix
        assert fix
        title = fix.title
        if " " not in title and finding.topic is Topic.KEYS and finding.keys:  # a bare verb, away from its card
            title = f"{title} {counted(len(finding.keys), 'key')}"
        return cls(title, fix.edits, fix.cost, finding)


@dataclass(frozen=True, eq=False)
class DocumentRevision(Revision):
    """Its `edits` are the recipe on screen: those of the changes, and a Decline for each safe fix taken back."""

    changes: tuple[Change, ...] = ()
    declined: frozenset[str] = frozenset()
    own_target: Architecture | None = None  # that a folder's config names; it is the target while none is chosen

    @property
    def change_edits(self) -> tuple[Edit, ...]:
        return tuple(edit for change in self.changes for edit in change.edits)

    def has_fixed(self, finding: Finding) -> bool:
        return any(change.finding is finding for change in self.changes)

    def with_changes(self, changes: Sequence[Change]) -> "DocumentRevision":
        """An export applies the safe fixes by itself, so one that leaves the list must be declined."""
        removed = _safe_codes(change for change in self.changes if change not in changes)
        added = _safe_codes(change for change in changes if change not in self.changes)
        revised = replace(self, changes=tuple(changes), declined=(self.declined | removed) - added)
        declines = [Decline(code) for code in sorted(revised.declined)]
        return replace(revised, edits=(*revised.change_edits, *declines))

    def returned_to(self, other: "DocumentRevision") -> "DocumentRevision":
        """By an undo or a redo. The source stays, as the file may have been reloaded since."""
        start = replace(other.on(self.source, self.own_target), changes=self.changes, declined=self.declined)
        if other.target_request is self.target_request:  # A reload may have built the same model again.
            start = replace(start, target=self.target)
        return start.with_changes(other.changes)

    def on(self, source: Checkpoint, own_target: Architecture | None) -> "DocumentRevision":
        """The same choices, for the file as it is known now."""
        target = self.target if self.target_request else own_target
        return replace(self, source=source, own_target=own_target, target=target)


def _safe_codes(changes: Iterable[Change]) -> set[str]:
    return {change.finding.code for change in changes if change.finding and change.finding.is_safe_to_fix}


class RevisionCommand(QUndoCommand):
    def __init__(
        self, title: str, before: DocumentRevision, after: DocumentRevision, go_to: Callable[[DocumentRevision], None]
    ) -> None:
        super().__init__(printable(title))
        self.before = before
        self.after = after
        self.go_to = go_to

    def undo(self) -> None:
        self.go_to(self.before)

    def redo(self) -> None:
        self.go_to(self.after)
