"""The export of the document in view. It replays the revision on screen, as `fix --recipe` would."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from PySide6.QtWidgets import QWidget

from ....engine.base.findings import Finding, Refusal, Topic, errors_in, obstacles
from ....engine.base.frameworks import MINDSPORE
from ....engine.checks.context import Options
from ....engine.edits.whole import Extract
from ....engine.export.exporting import Destination
from ....engine.probe.client import Probe
from ....engine.tasks.batch import outcome_of as result_or_refusal
from ....engine.tasks.fixing import Repair
from ....engine.tasks.repair import repair
from ....widgets.dialogs.export_dialog import ExportChoice
from ....widgets.dialogs.export_preview import Preview, Purpose, PurposeExportDialog
from ....widgets.dialogs.outcome_dialogs import ExportedDialog, RefusalDialog
from ....widgets.views.findings_view import Action
from ..state.document import Document
from ..state.history import Change, DocumentRevision
from ..state.standing import Standing
from ..state.workspace import Workspace
from .export_outcome import is_conversion, outcome_of, preview_of
from .file_actions import destination_for, natural_format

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

    def export(self) -> None:
        document = self.workspace.current
        if document and document.is_readable:
            document.when_settled(partial(self._ask, document))

    def _ask(self, document: Document) -> None:
        if document is not self.workspace.current or self.window.findChildren(PurposeExportDialog):
            return
        assert document.snapshot
        source = document.revision.source
        purposes, natural = _purposes(document)
        fixed = document.snapshot.diagnosis.fixed
        sets = list(dict.fromkeys(weights.name for weights in (fixed.weights, *fixed.weight_sets)))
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
        # A change of framework is not a habit to take for granted.
        habits = [
            one for one in (INFERENCE, RESUMING) if one in dialog.purposes and one.title == usual.get(natural.title)
        ]
        dialog.use(habits[0] if habits else natural)
        dialog.verify.setChecked(usual.get("verify") != str(False))

    def _preview(self, document: Document, dialog: PurposeExportDialog) -> None:
        choice = dialog.choice
        ticks = dict(dialog.ticks)
        damage = errors_in(document.value_findings or ())
        plan = self._planner(choice)

        def work(revision: DocumentRevision) -> Preview:
            result, offers, accepted = plan(revision).dry_run(ticks)
            if isinstance(result, Refusal):
                reasons = obstacles(result.findings) or result.findings
                return Preview(reasons, offers=offers, accepted=accepted)
            others = [finding for finding in result.applied if finding.code not in accepted]
            shown = preview_of(replace(result, applied=others), revision, damage)
            return replace(shown, offers=offers, accepted=accepted)

        def refused(refusal: Refusal | None) -> None:
            if refusal:
                dialog.show_preview(Preview(refusal.findings))

        if dialog.isVisible():
            self.workspace.jobs.cancel("preview")
            document.start("preview", work, dialog.show_preview, refused)

    def _planner(self, choice: ExportChoice) -> Callable[[DocumentRevision], "_Plan"]:
        """Takes what a worker needs from the GUI thread's own objects."""
        protected = self.workspace.protected
        probe = self.workspace.probe
        return lambda revision: _Plan(revision, choice, destination_for(choice, protected), probe)

    def _start(self, document: Document, choice: ExportChoice, ticks: Mapping[str, bool]) -> None:
        if not choice.keep_objects:
            _list_safe_fixes(document, ticks)
        revision = document.revision
        plan = self._planner(choice)

        def done(result: Repair) -> None:
            assert result.export
            is_current = document in self.workspace.documents and document.revision is revision
            found = document.known_value_findings
            outcome = outcome_of(result, revision, found, is_current and document.value_findings is not None)
            self.written[document] = result.export.files[0]
            if is_current and not choice.keep_objects:
                document.mark_exported(Standing(outcome.state, outcome.headline, outcome.place))
            ExportedDialog(self.window, result.export, outcome).open()

        def ways_on(finding: Finding) -> list[Action]:
            if not finding.fix or finding.fix.edits:  # one with no edits only asks for consent
                return []
            return [Action(finding.fix.title, partial(self._start, document, choice, {**ticks, finding.code: True}))]

        def failed(refusal: Refusal | None) -> None:
            if refusal:
                RefusalDialog(self.window, refusal.findings, ways_on).open()

        self.workspace.jobs.start("export", lambda: plan(revision).run(ticks), done, failed)


class _Plan:
    """One export, as a worker sees it."""

    def __init__(self, revision: DocumentRevision, choice: ExportChoice, where: Destination, probe: Probe) -> None:
        if choice.keep_objects:
            revision = replace(revision, target=None)
        elif choice.weights is not None:
            revision = replace(revision, edits=(*revision.edits, Extract(choice.weights)))
        self.revision = revision
        self.where = where
        self.probe = probe
        self.options = Options(weights_only=choice.weights_only, dtype=choice.dtype, keep_objects=choice.keep_objects)
        self.changes_framework = (choice.to == MINDSPORE.format) != (revision.source.framework is MINDSPORE)

    def dry_run(self, ticks: Mapping[str, bool]) -> tuple[Repair | Refusal, list[Finding], list[str]]:
        """What would be written, the fixes that may be ticked, and the codes of those that are."""
        result = result_or_refusal(partial(self._repair, [], dry_run=True))
        found = result.findings if isinstance(result, Refusal) else result.diagnosis.findings
        offers = [finding for finding in found if self._is_optional(finding)]
        accepted = [offer.code for offer in offers if ticks.get(offer.code, is_conversion(offer))]
        if accepted:
            result = result_or_refusal(partial(self._repair, accepted, dry_run=True))
        return result, offers, accepted

    def run(self, ticks: Mapping[str, bool]) -> Repair:
        accepted = [code for code, is_ticked in ticks.items() if is_ticked]
        if self.changes_framework and not self.revision.target:  # only then is anything ticked unasked
            accepted += self.dry_run(ticks)[2]
        return self._repair(accepted, dry_run=False)

    def _is_optional(self, finding: Finding) -> bool:
        if not finding.fix or finding.is_safe_to_fix or finding.is_requested:
            return False
        return finding.severity == "warning" or finding.code in self.revision.declined

    def _repair(self, accepted: list[str], dry_run: bool) -> Repair:
        return repair(self.revision, replace(self.options, accept=accepted), self.where, self.probe, dry_run=dry_run)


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
    source = document.revision.source
    form = natural_format(document)
    if source.framework is MINDSPORE:
        resuming = RESUMING._replace(format=MINDSPORE.format)
        return [INFERENCE, resuming, FOLDER, TO_TORCH], resuming if form == MINDSPORE.format else TO_TORCH
    purposes = [INFERENCE, RESUMING, FOLDER, TO_MINDSPORE]
    if form == MINDSPORE.format:
        return purposes, TO_MINDSPORE
    if source.config and document.path.is_dir():
        return purposes, FOLDER
    return purposes, INFERENCE if form == "safetensors" else RESUMING
