"""The verdict and the tabs, kept in step with the document in view."""

from functools import partial

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QPushButton, QTabWidget, QWidget

from ...engine.base.edit import Edit
from ...engine.base.findings import Finding, Fix, Topic
from ...engine.base.wording import short_list
from ...engine.targets.identify import Candidate
from ...engine.targets.resolving import TargetRequest
from ...widgets.common.controls import button, column, free_elsewhere, label, named, panel, row
from ...widgets.common.marks import Mark
from ...widgets.dialogs.review_dialog import ReviewDialog
from ...widgets.views.details_view import DetailsView
from ...widgets.views.files_view import FilesView
from ...widgets.views.findings_view import FindingsView
from ...widgets.views.keys_view import KeysView
from ...widgets.views.parts_view import PartsView
from ...widgets.views.tensors_view import TensorsView
from ...widgets.views.verdict_bar import VerdictBar
from .state.document import Document
from .state.workspace import Workspace


class DocumentView(QWidget):
    export_wanted = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        background = workspace.jobs.replace
        self.verdict, self.findings, self.keys = VerdictBar(), FindingsView(), KeysView(background)
        self.tensors, self.details = TensorsView(background), DetailsView(background)
        self.parts, self.files = PartsView(), FilesView()
        self.tabs = named(QTabWidget(documentMode=True), "Views")
        pages = (self.findings, self.keys, self.tensors, self.details, self.parts, self.files)
        for page, title in zip(pages, ("Diagnosis", "Keys", "Tensors", "Details", "Parts", "All files"), strict=True):
            self.tabs.addTab(page, title)
        self.reload = button("&Reload", lambda: self.document.load())
        self.stale = panel(row(Mark("warning", 1.1), label("The file has changed on disk."), self.reload))
        column(self.stale, self.verdict, self.tabs, on=self, margin=4)
        self._shown: dict[QWidget, object] = {}  # what each page was last given
        self._ticker = QTimer(self, interval=250)
        self._ticker.timeout.connect(lambda: self.tensors.show_progress(False))
        self.tabs.currentChanged.connect(self.refresh)
        self.verdict.fix_all.connect(self.fix_all_safe)
        self.verdict.export.connect(self.export_wanted)
        self.findings.fix_chosen.connect(self._fix)
        self.keys.edited.connect(self._edit_keys)
        self.tensors.looking_at.connect(self._hurry)
        self.parts.mode_chosen.connect(lambda mode: self.document.load(mode))

    @property
    def document(self) -> Document:
        assert self.workspace.current
        return self.workspace.current

    def refresh(self) -> None:
        if not (document := self.workspace.current):
            self.forget()
            return
        snapshot, findings = document.snapshot, document.findings
        self.stale.setVisible(document.is_stale)
        has_tensors = bool(snapshot and snapshot.tensors.tensors)
        several = len(self.workspace.documents) > 1
        for place, visible in enumerate(
            (True, has_tensors, has_tensors, bool(snapshot), bool(document.pipeline), several)
        ):
            if self.tabs.isTabVisible(place) != visible:
                self.tabs.setTabVisible(place, visible)
        if snapshot or document.pipeline or document.failure:
            safe = len(snapshot.safe) if snapshot else 0
            self.verdict.show_verdict(findings, document.facts, safe, bool(document.edits), document.undo.isClean())
        else:
            self.verdict.show_waiting(f"Opening {document.path.name}…" if document.is_busy else "Not opened: cancelled")
        self.verdict.fix_button.setEnabled(not document.is_busy)
        self._ticker.start() if document.is_scanning else self._ticker.stop()
        self._fill(self.tabs.currentWidget(), document)

    def forget(self) -> None:
        """The next refresh draws each page anew."""
        free_elsewhere(*self._shown.values())
        self._shown.clear()

    def fix_all_safe(self) -> None:
        if self.workspace.current and (snapshot := self.document.snapshot) and snapshot.safe:
            self.document.apply_fixes([finding.fix for finding in snapshot.safe])

    def _fill(self, page: QWidget, document: Document) -> None:
        """Only the page in view is filled, and only when what it shows has changed."""
        snapshot = document.snapshot
        if page is self.findings:
            if self._is_new(page, (document, *document.findings, snapshot and snapshot.diagnosis)):
                cards = [*document.findings, *self._suggestion(document)]
                self.findings.show_findings(cards, snapshot is not None, self._shortcuts)
        elif page is self.parts and document.pipeline:
            self.parts.show_pipeline(document.pipeline)
        elif snapshot and self._is_new(page, snapshot.diagnosis):
            if page is self.keys:
                self.keys.show_keys(snapshot.keys)
            elif page is self.tensors:
                self.tensors.show_tensors(snapshot.tensors)
            elif page is self.details:
                self.details.show_details(snapshot.checkpoint)
        if page is self.tensors and self._is_new(self.tensors.table, document.value_findings is None):
            self.tensors.show_progress(document.value_findings is not None)

    def _is_new(self, page: QWidget, content: object) -> bool:
        if is_new := self._shown.get(page) != content:
            free_elsewhere(self._shown.get(page))
            self._shown[page] = content
        return is_new

    def _best(self, document: Document) -> list[Candidate]:
        return [c for c in document.snapshot.diagnosis.candidates if c.rank == 1] if document.snapshot else []

    def _suggestion(self, document: Document) -> list[Finding]:
        """A detected model is only offered; nothing is judged against it until the user picks it."""
        if document.target or not (best := self._best(document)):
            return []
        others = f" The same layout: {short_list([candidate.arch for candidate in best[1:]])}." if best[1:] else ""
        return [
            Finding(
                "detected",
                "info",
                f"Looks like {best[0].label}",
                f"Choose it to check every key.{others}",
                doubts_target=True,
            )
        ]

    def _shortcuts(self, finding: Finding) -> list[QPushButton]:
        document, best = self.document, self._best(self.document)
        buttons = []
        advised = finding.doubts_target and best
        if advised and document.request != (request := self._request(document, best)):
            choose = partial(document.choose_target, request, self.workspace.probe)
            buttons.append(button("Use the file's model" if document.target else "Use this model", choose))
        if whole := finding.open_instead:
            buttons.append(button("Open the folder", lambda: self.workspace.open([whole])))
        elif finding.topic is Topic.KEYS and document.snapshot:
            buttons.append(button("Show keys", lambda: self.tabs.setCurrentWidget(self.keys)))
        elif finding.topic is Topic.VALUES and finding.severity != "info" and finding.keys and document.snapshot:
            buttons.append(button("Show tensors", self._show_problems))
        return buttons

    def _request(self, document: Document, best: list[Candidate]) -> TargetRequest:
        candidate = next((c for c in best if document.target and c.arch == document.target.name), best[0])
        has_config = document.source and document.source.config and candidate.arch.startswith("transformers:")
        if has_config and document.source:
            return TargetRequest(candidate.arch, config=document.source.files[0].with_name("config.json"))
        return TargetRequest(candidate.arch, candidate.changed)

    def _show_problems(self) -> None:
        self.tabs.setCurrentWidget(self.tensors)
        self.tensors.only.setCurrentIndex(1)

    def _fix(self, finding: Finding, fix: Fix | None) -> None:
        document = self.document
        if not (snapshot := document.snapshot):
            return
        before = snapshot.diagnosis.before(finding)

        def apply(chosen: Fix) -> None:
            if document.snapshot is snapshot:
                document.apply_fixes([*(step.fix for step in before), chosen])

        if fix and all(step in snapshot.safe for step in before):
            apply(fix)
            return
        dialog = ReviewDialog(self, finding, before)
        dialog.approved.connect(apply)
        dialog.open()

    def _edit_keys(self, title: str, edits: list[Edit]) -> None:
        if snapshot := self.document.snapshot:
            self.document.apply([(title, [*snapshot.focus, *edits])])

    def _hurry(self, names: list[str]) -> None:
        if self.workspace.current:
            self.document.measured.urgent = names
