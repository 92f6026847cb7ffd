"""The export of the document in view. It replays the revision on screen, as `fix --recipe` would."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from PySide6.QtWidgets import QWidget

from ....engine.base.findings import Finding, Fix, Refusal, Topic, errors_in, obstacles
from ....engine.base.frameworks import MINDSPORE
from ....engine.tasks.fixing.fixes import Repair
from ....widgets.dialogs.export_dialog import ExportChoice
from ....widgets.dialogs.export_preview import Preview, Purpose, PurposeExportDialog
from ....widgets.dialogs.outcome_dialogs import ExportedDialog, RefusalDialog
from ....widgets.dialogs.review_dialog import ReviewDialog
from ....widgets.views.diagnosis.findings_view import Action
from ..state.document import Document
from ..state.history import Change, DocumentRevision
from ..state.standing import DocumentStatus
from ..state.workspace import Workspace
from .export_outcome import outcome_of, preview_of
from .export_plan import plan_for
from .file_actions import natural_format

INFERENCE = Purpose("Inference", "the weights alone", "safetensors")
RESUMING = Purpose("Resuming", "the whole record", "torch", weights_only=False)
FOLDER = Purpose("Model folder", "for from_pretrained", "safetensors", as_folder=True)
TO_MINDSPORE = Purpose("MindSpore", "names converted", MINDSPORE.format)
TO_TORCH = Purpose("PyTorch", "names converted", "torch")


class ExportActions:
    def __init__(self, window: QWidget, workspace: Workspace, beside: Callable[[Document, str], Path]) -> None:
        self.window = window
        self.workspace = workspace
        self.beside = beside
        self._entered: WeakKeyDictionary[Document, tuple[Purpose, ExportChoice]] = WeakKeyDictionary()
        self.written: WeakKeyDictionary[Document, Path] = WeakKeyDictionary()
        self._writing: list[list[DocumentRevision]] = []  # for each export that is running

    def is_exporting(self, document: Document) -> bool:
        """As it is now, and not as it was before some later change."""
        revisions = _revisions_of(document)
        return bool(revisions) and any(set(revisions) <= set(written) for written in self._writing)

    def export(self, document: Document | None = None) -> None:
        document = document or self.workspace.current
        if document and document.can_export:
            self.workspace.select(document)
            _when_all_settled([document, *document.parts], partial(self._ask, document))

    def _ask(self, document: Document) -> None:
        is_open = any(form.isVisible() for form in self.window.findChildren(PurposeExportDialog))
        if document is not self.workspace.current or is_open:
            return
        purposes, natural = _purposes(document)
        sets: list[str] = []
        has_objects = False
        if document.snapshot:
            fixed = document.snapshot.diagnosis.fixed
            sets = list(dict.fromkeys(weights.name for weights in (fixed.weights, *fixed.weight_sets)))
            source = document.revision.source
            has_objects = bool(source.pickled) and source.has_finding(Topic.OBJECTS)
        dialog = PurposeExportDialog(self.window, self.beside(document, "-fixed"), purposes, sets, has_objects)
        self._fill(dialog, document, natural)

        def finished() -> None:
            self.workspace.jobs.cancel("preview")
            self._entered[document] = natural, dialog.choice

        def chosen(choice: ExportChoice) -> None:
            usual = {"verify": str(choice.verify)}
            if dialog.purpose:
                usual[natural.title] = dialog.purpose.title
            self.workspace.settings.save_form("export", usual)
            self._start(document, choice, dict(dialog.ticks))

        dialog.edited.connect(partial(self._preview, document, dialog))
        dialog.finished.connect(finished)
        dialog.chosen.connect(chosen)
        dialog.open()

    def _fill(self, dialog: PurposeExportDialog, document: Document, natural: Purpose) -> None:
        """As it was left for this file, or else as files of its kind were last exported."""
        if document in self._entered and self._entered[document][0] == natural:
            dialog.restore(self._entered[document][1])
            return
        usual = self.workspace.settings.form("export")
        plain = {purpose.title: purpose for purpose in (INFERENCE, RESUMING)}
        # A folder or a change of framework is no habit to take for granted, nor to give up unasked.
        habit = plain.get(usual.get(natural.title, "")) if natural in plain.values() else None
        dialog.use(habit or natural)
        dialog.verify.setChecked(usual.get("verify") != str(False))

    def _preview(self, document: Document, dialog: PurposeExportDialog) -> None:
        ticks = dict(dialog.ticks)
        damage = errors_in(document.known_value_findings)
        plan = plan_for(document, dialog.choice, self.workspace.protected, self.workspace.probe)

        def work() -> Preview:
            result, offers, accepted = plan.try_out(ticks)
            if isinstance(result, Refusal):
                return Preview(obstacles(result.findings) or result.findings, offers=offers, accepted=accepted)
            others = [finding for finding in result.applied if finding.code not in accepted]
            shown = preview_of(replace(result, applied=others), plan.revisions, damage)
            return replace(shown, offers=offers, accepted=accepted)

        if dialog.isVisible():
            self.workspace.jobs.replace("preview", work, dialog.show_preview)

    def _start(self, document: Document, choice: ExportChoice, ticks: Mapping[str, bool]) -> None:
        if not choice.keep_objects:
            for member in (document, *document.parts):
                _list_safe_fixes(member, ticks)
        plan = plan_for(document, choice, self.workspace.protected, self.workspace.probe)
        members = [member for member in (document, *document.parts) if member.is_readable]
        revisions = _revisions_of(document)

        def is_current() -> bool:
            is_open = document in self.workspace.documents
            return is_open and revisions == [member.revision for member in members]

        def note_end() -> None:
            self._writing.remove(revisions)
            self.workspace.changed.emit()

        def done(result: Repair) -> None:
            assert result.export
            note_end()
            are_values_read = is_current() and all(member.value_findings is not None for member in members)
            outcome = outcome_of(result, revisions, document.known_value_findings, are_values_read)
            self.written[document] = choice.out
            if is_current() and not choice.keep_objects:
                for member in (document, *document.parts):
                    member.mark_exported(DocumentStatus(outcome.state, outcome.headline, outcome.place))
                if result.outputs:
                    document.note_comparison(result.outputs)
            if outcome.state == "good" and not are_values_read:  # the header turns green once they are
                outcome = outcome._replace(state="unchecked")
            ExportedDialog(self.window, result.export, outcome).open()

        def review(finding: Finding) -> None:
            def apply(fix: Fix) -> None:
                document.add_changes([Change.of(finding, fix)])
                document.when_settled(partial(self._start, document, choice, ticks))

            dialog = ReviewDialog(self.window, finding, ())
            dialog.approved.connect(apply)
            dialog.open()

        def recovery_actions(finding: Finding) -> list[Action]:
            """For what only the export's own run of both models could find."""
            if not finding.fix or not is_current() or document.pipeline:
                return []
            if not finding.fix.edits:  # it only asks for consent
                consent = {**ticks, finding.code: True}
                return [Action(finding.fix.title, partial(self._start, document, choice, consent))]
            return [Action("Review and export…", partial(review, finding))] if finding.moves_tensors else []

        def failed(refusal: Refusal | None) -> None:
            note_end()
            if refusal:
                RefusalDialog(self.window, refusal.findings, recovery_actions).open()

        self.workspace.jobs.start("export", partial(plan.run, ticks), done, failed)
        self._writing.append(revisions)
        self.workspace.changed.emit()


def _revisions_of(document: Document) -> list[DocumentRevision]:
    return [member.revision for member in (document, *document.parts) if member.is_readable]


def _when_all_settled(documents: Sequence[Document], action: Callable[[], object]) -> None:
    for document in documents:
        action = partial(document.when_settled, action)
    action()


def _list_safe_fixes(document: Document, ticks: Mapping[str, bool]) -> None:
    """Those that the export is about to apply join the list of changes, so that the screen says what was written."""
    if document.snapshot and document.is_diagnosed:
        declined = document.revision.declined
        safe = document.snapshot.safe
        before = document.snapshot.diagnosis.before
        wanted = [finding for finding in safe if finding.code not in declined or ticks.get(finding.code)]
        document.add_changes([Change.of(one) for one in wanted if all(step in wanted for step in before(one))])


def _purposes(document: Document) -> tuple[list[Purpose], Purpose]:
    """Those on offer, and the one that keeps the file as the kind of thing that it is or that its model needs."""
    if document.pipeline:
        return [FOLDER], FOLDER
    source = document.revision.source
    form = natural_format(document)
    if source.framework is MINDSPORE:
        resuming = RESUMING._replace(format=MINDSPORE.format)
        return [INFERENCE, resuming, FOLDER, TO_TORCH], resuming if form == MINDSPORE.format else TO_TORCH
    purposes = [INFERENCE, RESUMING, FOLDER, TO_MINDSPORE]
    if form == MINDSPORE.format:
        return purposes, TO_MINDSPORE
    if document.snapshot and document.snapshot.diagnosis.fixed.package:
        return purposes, FOLDER
    return purposes, INFERENCE if form == "safetensors" else RESUMING
