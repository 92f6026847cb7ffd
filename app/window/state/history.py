"""Defines a document's revision, the changes that it is made of, and the undo step between revisions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from PySide6.QtGui import QUndoCommand

from ....engine.base.edit import Edit
from ....engine.base.findings import Finding, Fix, Topic
from ....engine.base.frozen import frozen
from ....engine.base.wording import counted, printable
from ....engine.core.architecture import Architecture
from ....engine.core.checkpoint import Checkpoint
from ....engine.edits.whole import Decline
from ....engine.tasks.revision import Revision


@frozen(eq=False)
class Change:
    """A change is one line of the sidebar's list, and one or more edits."""

    title: str
    edits: Sequence[Edit]
    cost: str = "lossless"
    finding: Finding | None = None  # This is the finding that the change fixes.

    @classmethod
    def of(cls, finding: Finding, fix: Fix | None = None) -> "Change":
        fix = fix or finding.fix
        assert fix
        title = fix.title
        # A bare verb would say too little away from its card.
        if " " not in title and finding.topic is Topic.KEYS and finding.keys:
            title = f"{title} {counted(len(finding.keys), 'key')}"
        return cls(title, fix.edits, fix.cost, finding)


@frozen(eq=False)
class DocumentRevision(Revision):
    """A revision whose `edits` are those of the listed changes, and a Decline for each safe fix taken back."""

    changes: tuple[Change, ...] = ()
    declined: frozenset[str] = frozenset()
    own_target: Architecture | None = None  # A folder's config names this model. It is the target while none is chosen.

    @property
    def change_edits(self) -> tuple[Edit, ...]:
        return tuple(edit for change in self.changes for edit in change.edits)

    def has_fixed(self, finding: Finding) -> bool:
        return any(change.finding is finding for change in self.changes)

    def with_changes(self, changes: Sequence[Change]) -> "DocumentRevision":
        """Returns the revision with these changes.

        An export applies safe fixes unasked, so a removed one is declined.
        """
        removed = _safe_codes(change for change in self.changes if change not in changes)
        added = _safe_codes(change for change in changes if change not in self.changes)
        revised = replace(self, changes=tuple(changes), declined=(self.declined | removed) - added)
        declines = [Decline(code) for code in sorted(revised.declined)]
        return replace(revised, edits=(*revised.change_edits, *declines))

    def returned_to(self, other: "DocumentRevision") -> "DocumentRevision":
        """Returns the revision after an undo or a redo. It keeps the source, which may have been reloaded since."""
        start = replace(other.on(self.source, self.own_target), changes=self.changes, declined=self.declined)
        if other.target_request is self.target_request:  # A reload may have built the same model again.
            start = replace(start, target=self.target)
        return start.with_changes(other.changes)

    def on(self, source: Checkpoint, own_target: Architecture | None) -> "DocumentRevision":
        """Returns a revision with the same choices, for the file as it is known now."""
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
