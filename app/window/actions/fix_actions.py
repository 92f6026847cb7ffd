"""Says what can be done about each finding, and which of those actions is the next step."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from ....engine.base.edit import Edit
from ....engine.base.findings import Finding, Fix, Topic, errors_in, obstacles
from ....engine.base.wording import counted
from ....engine.checks.diagnosis import edits_of
from ....engine.edits.base import apply_edits
from ....engine.edits.keys import Drop
from ....engine.matching.pair_edits import edits_for
from ....widgets.common.controls import Action
from ....widgets.dialogs.outcome_dialogs import show_in_folder
from ....widgets.dialogs.review_dialog import ReviewDialog
from ....widgets.views.keys.key_rows import pair_id
from ..state.document import Document
from ..state.history import Change
from ..state.snapshot import Snapshot
from ..state.workspace import Workspace
from .export_actions import ExportActions
from .output_actions import OutputActions
from .target_actions import TargetActions

CHOOSE_MODEL = "Choose the model…"
SHOW_KEYS = "Show keys"


class FixActions(QObject):
    keys_wanted = Signal()
    problems_wanted = Signal()  # It asks for the tensors whose values have a problem.
    other_file_wanted = Signal()

    def __init__(
        self,
        window: QWidget,
        workspace: Workspace,
        targets: TargetActions,
        exports: ExportActions,
        outputs: OutputActions,
    ) -> None:
        super().__init__(window)
        self.window = window
        self.workspace = workspace
        self.targets = targets
        self.exports = exports
        self.outputs = outputs

    def fix_all_safe(self) -> None:
        document = self.workspace.current

        def fix() -> None:
            if document and document.snapshot and document.is_diagnosed:
                document.add_changes([Change.of(finding) for finding in document.snapshot.safe])

        if document:
            document.when_settled(fix)

    def edit_keys(self, title: str, edits: Sequence[Edit]) -> None:
        document = self.workspace.current
        if document and document.snapshot:
            cost = "lossy" if any(isinstance(edit, Drop) for edit in edits) else "lossless"
            document.add_changes([Change(title, [*document.snapshot.focus, *edits], cost)])

    def actions_for(self, document: Document, finding: Finding) -> list[Action]:
        """Returns what can be done about a finding. The action that its text recommends comes first."""
        snapshot = document.snapshot
        actions = []
        if snapshot and finding is snapshot.keys.review:
            actions.append(Action(f"Review {counted(len(snapshot.keys.offered), 'pair')}", self.keys_wanted.emit))
        elif document.comparison and finding in document.comparison.findings:
            actions.append(Action("Repair by running", partial(self.outputs.run, document, True)))
        elif snapshot and (finding.fix or finding.choices):
            actions.append(Action(_fix_text(finding), partial(self._fix, document, snapshot, finding)))
        for part in document.parts:
            if finding.part == part.path.name and finding.severity != "info":
                return [Action(f"Go to {part.path.name}", partial(self.workspace.select, part))]
        if finding.doubts_target and snapshot:
            # The file is more often right than the model is, so another model comes before any fix that loses values.
            is_first = self.targets.needs_other_arguments(document) or _changes_values(finding)
            actions.insert(0 if is_first else len(actions), self.targets.better_model(document))
        if finding.withdrawn_by_run and snapshot and self.outputs.can_run(document):
            actions.insert(0, self._confirmation(document))
        if finding.topic is Topic.OBJECTS and (offer := self.exports.step_for_pickled_model(document)):
            actions.insert(0, offer)
        if finding.topic is Topic.ENVIRONMENT:
            actions.insert(0, Action("Choose the Python environment…", self.targets.pick_interpreter))
        if whole := finding.open_instead:
            actions.append(Action("Open the folder", partial(self.workspace.open, [whole])))
        elif snapshot and finding.topic is Topic.KEYS and finding is not snapshot.keys.review:
            actions.append(Action(SHOW_KEYS, self.keys_wanted.emit))
        elif snapshot and finding.topic is Topic.VALUES and finding.severity != "info" and finding.keys:
            # Keeping damaged values is a choice, and never the recommended one.
            actions.insert(len(actions) if finding.fix else 0, Action("Show tensors", self.problems_wanted.emit))
        return actions

    def next_step(self, document: Document, on_keys_page: bool) -> Action:
        snapshot = document.snapshot
        members = document.parts if document.pipeline else [document]
        if document.is_stale:
            return Action("Reload", document.load)
        if not document.failure and not all(member.is_diagnosed for member in members):
            return Action("Check again", document.check)
        written = self.exports.written.get(document) or self.exports.written.get(document.whole or document)
        if document.exported and written:
            return Action("Show in folder", partial(show_in_folder, written))
        if snapshot and on_keys_page and snapshot.keys.review:
            return self._pairs_step(document, snapshot)
        if document.has_lost_target:
            return Action("Build the model again", document.rebuild_target)
        if offer := self.exports.step_for_pickled_model(document):
            return offer
        errors = errors_in(document.findings)
        if snapshot and (safe := _safe_to_offer(snapshot)):
            changes = [Change.of(finding) for finding in safe]
            if all(error in safe for error in errors) and not document.whole:
                return Action("Fix and export…", partial(self._fix_and_export, document, changes))
            problems = [finding for finding in safe if finding.severity != "info"]
            return Action(f"Fix {counted(len(problems), 'problem')}", partial(document.add_changes, changes))
        if document.pipeline and document.can_export and not obstacles(errors):
            return Action("Fix and export…" if errors else "Export…", self.exports.export)
        for error in obstacles(errors) or errors:
            actions = self.actions_for(document, error)
            if on_keys_page:
                actions = [action for action in actions if action.text != SHOW_KEYS]
            if actions:
                return actions[0]
        if any(error.topic is Topic.KEYS for error in errors) and self.outputs.can_run(document):
            return Action("Repair by running", partial(self.outputs.run, document, True))
        if errors or not snapshot:
            return Action("Open another file…", self.other_file_wanted.emit)
        for finding in document.findings:
            if finding.open_instead:
                return Action("Open the folder", partial(self.workspace.open, [finding.open_instead]))
        if document.value_findings is None and not document.is_scanning:
            return Action("Check the values", document.check)
        if document.whole and document.whole.can_export:
            return Action("Export the pipeline…", partial(self.exports.export, document.whole))
        if doubts := [warning for warning in document.problems if warning.doubts_target and not document.changes]:
            return self.actions_for(document, doubts[0])[0]
        if document.changes or document.target or snapshot.revision.declined:
            return Action("Export…", self.exports.export)
        if document.is_adapter:
            return Action("Open its base model…", self.other_file_wanted.emit)
        if document.problems and (actions := self.actions_for(document, document.problems[0])):
            return actions[0]  # The header names this warning.
        return Action(CHOOSE_MODEL, self.targets.pick)

    def _confirmation(self, document: Document) -> Action:
        """Returns the step towards confirming a guess by a run beside the original model."""
        if document.revision.source_model:
            return Action("Check by running both", partial(self.outputs.run, document, search=True))
        return Action("Choose the original model…", partial(self.outputs.pick_source, document))

    def _fix_and_export(self, document: Document, changes: Sequence[Change]) -> None:
        document.add_changes(changes)
        self.exports.export()

    def _fix(self, document: Document, snapshot: Snapshot, finding: Finding) -> None:
        before = snapshot.diagnosis.before(finding)
        rejected = document.rejected_pairs
        if snapshot.keys.review in before and any(pair_id(pair) in rejected for pair in snapshot.keys.offered):
            self.keys_wanted.emit()  # This fix relies on every pair, so the user must settle those first.
            return

        def apply(fix: Fix) -> None:
            document.add_changes([*map(Change.of, before), Change.of(finding, fix)])

        if finding.fix and finding.is_safe_to_fix and all(step in snapshot.safe for step in before):
            apply(finding.fix)
            return
        dialog = ReviewDialog(self.window, finding, before)
        dialog.approved.connect(apply)
        dialog.open()

    def _pairs_step(self, document: Document, snapshot: Snapshot) -> Action:
        """Returns the step that applies the ticked pairs. Rejected keys can afterwards be paired by hand or dropped."""
        finding = snapshot.keys.review
        assert finding and finding.fix
        fix = finding.fix
        before = snapshot.diagnosis.before(finding)
        kept = [pair for pair in fix.pairs if pair_id(pair) not in document.rejected_pairs]

        def add(chosen: Fix) -> None:
            document.add_changes([*map(Change.of, before), Change.of(finding, chosen)])

        if not kept:
            rejected = list(dict.fromkeys(key for pair in fix.pairs for key in pair.old))
            drop = Fix(f"Drop {counted(len(rejected), 'rejected key')}", (Drop(rejected),), "review", "lossy")
            return Action(drop.title, partial(add, drop))

        def apply() -> None:
            chosen = replace(fix, title=f"{fix.title}: {counted(len(kept), 'pair')}")
            if len(kept) < len(fix.pairs):
                keys = apply_edits(snapshot.checkpoint, edits_of(before)).weights.shapes
                chosen = replace(chosen, edits=edits_for(kept, keys))
            add(chosen)

        return Action(f"Apply {counted(len(kept), 'pair')}", apply)


def _safe_to_offer(snapshot: Snapshot) -> list[Finding]:
    """Returns the safe fixes, but not the fix of a mere warning that the user has taken back."""
    declined = snapshot.revision.declined
    safe = [finding for finding in snapshot.safe if finding.severity == "error" or finding.code not in declined]
    safe = [finding for finding in safe if all(step in safe for step in snapshot.diagnosis.before(finding))]
    return safe if any(finding.severity != "info" for finding in safe) else []


def _changes_values(finding: Finding) -> bool:
    return finding.fix is not None and finding.fix.cost != "lossless"


def _fix_text(finding: Finding) -> str:
    if finding.fix:
        return finding.fix.title if finding.is_safe_to_fix else f"{finding.fix.title}…"
    return f"{finding.choices[0].title}…" if len(finding.choices) == 1 else "Choose…"
