"""The sidebar, the header and the pages, kept in step with the document in view."""

from functools import partial

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QFrame, QScrollArea, QStackedWidget, QTreeView, QWidget

from ...engine.base.findings import Finding
from ...engine.base.wording import counted, short_list
from ...widgets.common.controls import column, free_elsewhere, label, named, row
from ...widgets.common.marks import Mark
from ...widgets.views.details.details_view import DetailsView
from ...widgets.views.diagnosis.diagnosis_view import DiagnosisView
from ...widgets.views.diagnosis.findings_view import Action, button_text
from ...widgets.views.diagnosis.parts_view import PartNote, PartsView
from ...widgets.views.files.all_files_view import AllFilesView
from ...widgets.views.frame.header import Header
from ...widgets.views.frame.sidebar import ChangeRow, Entry, Sidebar
from ...widgets.views.keys.keys_view import KeysView
from ...widgets.views.tensors.tensors_view import TensorsView
from ...widgets.views.test_run.run_view import RunView
from .actions.check_list import CheckList
from .actions.fix_actions import FixActions
from .state.document import Document
from .state.standing import DocumentStatus
from .state.workspace import Workspace

EXPORTING = DocumentStatus("unchecked", "Exporting…", "Esc stops it, and leaves nothing half-written")


class DocumentView(QWidget):
    def __init__(
        self, parent: QWidget, workspace: Workspace, fixes: FixActions, run: RunView, checks: CheckList
    ) -> None:
        super().__init__(parent)
        self.workspace = workspace
        self.fixes = fixes
        self.checks = checks
        background = workspace.jobs.replace
        self.sidebar = Sidebar(workspace.undo.undo, workspace.undo.redo)
        self.header = Header()
        self.diagnosis = DiagnosisView()
        self.keys = KeysView(background)
        self.tensors = TensorsView(background)
        self.run = run
        self.details = DetailsView(background)
        self.parts = PartsView()
        self.files = AllFilesView()
        self.entries: dict[QWidget, Entry] = {
            self.diagnosis: Entry("Diagnosis", "diagnosis"),
            self.keys: Entry("Keys", "keys"),
            self.tensors: Entry("Tensors", "tensors"),
            self.run: Entry("Test run", "run"),
            self.details: Entry("Details", "info"),
            self.parts: Entry("Parts", "parts"),
            self.files: Entry("All files", "files"),
        }
        self.pages = QStackedWidget()
        self.stale = QFrame()
        self.stale.setObjectName("notice")
        column(row(Mark("warning", 1.2), label("The file has changed on disk.")), on=self.stale, margin=8)
        body = column(self.pages)
        body.setContentsMargins(20, 16, 20, 14)
        layout = row(self.sidebar, column(self.header, self.stale, body))
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        self.setLayout(layout)
        # Last, and from the outside in: Qt styles a whole page anew each time that it gets another ancestor.
        for page, entry in self.entries.items():
            area = named(QScrollArea(widgetResizable=True), entry.text)  # for a screen that is too small for the page
            area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            self.pages.addWidget(area)
            area.setWidget(page)
        self._wanted: QWidget = self.diagnosis  # shown whenever the document has it
        self._available: list[QWidget] = []
        self._next: Action | None = None
        self._shown: dict[object, object] = {}  # what each page was last given
        self._ticker = QTimer(self, interval=250)
        self._connect()

    @property
    def document(self) -> Document:
        assert self.workspace.current
        return self.workspace.current

    @property
    def page(self) -> QWidget:
        return list(self.entries)[self.pages.currentIndex()]

    def show_page(self, page: QWidget) -> None:
        self._wanted = page
        self.refresh()

    def refresh(self) -> None:
        document = self.workspace.current
        if not document:
            self.forget()
            return
        self._available = self._pages_of(document)
        page = self._wanted if self._wanted in self._available else self.diagnosis
        self.pages.setCurrentIndex(list(self.entries).index(page))
        self.stale.setVisible(document.is_stale)
        self._fill_sidebar(document)
        self._fill_header(document)
        self._fill_page(document)
        if document.is_scanning:
            self._ticker.start()
        else:
            self._ticker.stop()

    def forget(self) -> None:
        """The next refresh draws each page anew."""
        free_elsewhere(*self._shown.values())
        self._shown.clear()

    def focus_page(self) -> None:
        """Its table, if it has one."""
        tables = [table for table in self.page.findChildren(QTreeView) if table.isVisible()]
        (tables[0] if tables else self.header.next).setFocus()

    def take_next_step(self) -> None:
        if self._next:
            self._next.run()

    def _connect(self) -> None:
        self._ticker.timeout.connect(lambda: self.tensors.show_progress(False))
        self.sidebar.pages.chosen.connect(lambda place: self.show_page(self._available[place]))
        self.sidebar.parts.chosen.connect(
            lambda place: self.workspace.select(self.workspace.family(self.document)[place])
        )
        self.sidebar.change_removed.connect(lambda place: self.document.remove_change(self.document.changes[place]))
        self.header.next_wanted.connect(self.take_next_step)
        self.keys.edited.connect(self.fixes.edit_keys)
        self.keys.table.keys.ticked.connect(lambda: self._fill_header(self.document))
        self.tensors.looking_at.connect(self._hurry)
        self.parts.mode_chosen.connect(lambda mode: self.document.load(mode))
        self.parts.opened.connect(lambda name: self.workspace.open([self.document.path / name], remember=False))
        self.details.edited.connect(lambda title, edits: self.document.apply([(title, edits)]))
        difference = self.keys.difference
        difference.source_wanted.connect(lambda: self.fixes.outputs.pick_source(self.document))
        difference.run_wanted.connect(self._run_both)
        self.fixes.keys_wanted.connect(self._show_keys)
        self.fixes.problems_wanted.connect(self._show_problems)

    def _pages_of(self, document: Document) -> list[QWidget]:
        has_tensors = bool(document.snapshot and document.snapshot.tensors.tensors)
        conditions: dict[QWidget, bool] = {
            self.diagnosis: True,
            self.details: document.snapshot is not None,
            self.parts: bool(document.pipeline or (document.source and document.source.package)),
            self.files: sum(not other.whole for other in self.workspace.documents) > 1,
        }
        return [page for page in self.entries if conditions.get(page, has_tensors)]

    def _fill_sidebar(self, document: Document) -> None:
        sidebar = self.sidebar
        sidebar.show_file(self.workspace.name_of(document), " · ".join(document.facts.split(" · ")[:2]))
        family = self.workspace.family(document)
        parts = [Entry.of_state(member.path.name, member.standing.state) for member in family]
        sidebar.parts.show_entries(parts, family.index(document))
        sidebar.parts.setVisible(len(family) > 1)
        entries = [self.entries[page] for page in self._available]
        sidebar.pages.show_entries(entries, self._available.index(self.page))
        note = ""
        if document.changes:
            note = (
                f"{counted(len(document.changes), 'change')}, {'exported' if document.exported else 'not exported yet'}"
            )
        sidebar.show_changes([ChangeRow(change.title, change.cost == "lossless") for change in document.changes], note)
        sidebar.undo.setEnabled(document.undo.canUndo())
        sidebar.redo.setEnabled(document.undo.canRedo())
        sidebar.export.setEnabled(document.can_export)

    def _fill_header(self, document: Document) -> None:
        is_exporting = self.fixes.exports.is_exporting(document)
        standing = EXPORTING if is_exporting else document.standing
        detail = standing.detail
        if self.page is self.keys and standing.state == "error" and document.snapshot and document.snapshot.keys.review:
            detail = "Untick a wrong pair, or choose another layer for it"
        self.header.show_standing(standing.state, standing.headline, detail)
        self.header.show_model(_model_name(document) if document.is_readable else None)
        if document.is_busy or is_exporting:  # the button keeps its place and its focus, and does nothing
            self._next = None
            self.header.show_next("Please wait…")
        else:
            self._next = self.fixes.next_step(document, on_keys_page=self.page is self.keys)
            self.header.show_next(button_text(self._next.text))

    def _fill_page(self, document: Document) -> None:
        """Only the page in view is filled, and only when what it shows has changed."""
        page = self.page
        snapshot = document.snapshot
        if page is self.diagnosis:
            self._fill_diagnosis(document)
        elif page is self.parts and document.pipeline:
            notes = {part.path.name: PartNote(part.facts, part.standing.headline) for part in document.parts}
            self.parts.show_pipeline(document.pipeline, notes)
        elif page is self.files:
            self.files.show_files(self.workspace.rows())
        elif snapshot and self._is_new(page, snapshot):
            if page is self.keys:
                self.keys.show_keys(snapshot.keys, document.rejected_pairs)
            elif page is self.tensors:
                self.tensors.show_tensors(snapshot.tensors)
            elif page is self.details:
                self.details.show_details(snapshot.checkpoint)
            elif page is self.parts:
                self.parts.show_package(snapshot.revision.source)
        if page is self.keys:
            self._fill_comparison(document)
        if page is self.tensors and self._is_new("progress", document.value_findings is None):
            self.tensors.show_progress(document.value_findings is not None)

    def _fill_comparison(self, document: Document) -> None:
        outputs = self.fixes.outputs
        revision = document.revision
        self.keys.difference.setVisible(outputs.can_run(document))
        source = revision.source_model.spec if revision.source_model else ""
        self.keys.show_comparison(document.comparison, source, outputs.is_running)
        if self._is_new("input", (document, revision.model_input)):
            self.keys.difference.input.setText(revision.model_input or "")

    def _fill_diagnosis(self, document: Document) -> None:
        snapshot = document.snapshot
        findings = document.findings
        is_known = document.is_diagnosed or document.pipeline is not None
        empty = "Nothing is left to fix." if document.changes else "Nothing is wrong, as far as the checks go."
        if not is_known:
            empty = document.standing.headline
        if self._is_new(self.diagnosis, (document, snapshot, *findings, *document.changes, empty)):
            fixed = [
                Action(f"{change.finding.title}: {change.title}", partial(document.remove_change, change))
                for change in document.changes
                if change.finding
            ]
            cards = [*findings, *self._suggestion(document)]
            self.diagnosis.show_findings(cards, partial(self.fixes.actions_for, document), fixed, empty)
        overview = snapshot.overview if snapshot and document.is_readable else None
        checks = self.checks.of(document) if overview else []
        if self._is_new("overview", (document, overview, [check[:2] for check in checks])):
            self.diagnosis.show_overview(overview, checks)

    def _suggestion(self, document: Document) -> list[Finding]:
        """A detected model is only offered; nothing is judged against it until the user picks it."""
        candidates = (
            document.snapshot.diagnosis.candidates
            if document.snapshot and not document.target and not document.is_busy
            else []
        )
        best = [candidate for candidate in candidates if candidate.rank == 1]
        if not best:
            return []
        detail = "Choose it to check every key."
        if len(best) > 1:
            detail += f" The same layout: {short_list([candidate.arch for candidate in best[1:]])}."
        return [Finding("detected", "info", f"Looks like {best[0].label}", detail, doubts_target=True)]

    def _is_new(self, place: object, content: object) -> bool:
        if self._shown.get(place) == content:
            return False
        free_elsewhere(self._shown.get(place))
        self._shown[place] = content
        return True

    def _run_both(self, search: bool) -> None:
        self.fixes.outputs.set_input(self.document, self.keys.difference.input.text())
        self.fixes.outputs.run(self.document, search)

    def _show_keys(self) -> None:
        self.show_page(self.keys)
        self.keys.table.setFocus()

    def _show_problems(self) -> None:
        self.show_page(self.tensors)
        self.tensors.show_problems()

    def _hurry(self, names: list[str]) -> None:
        if self.workspace.current:
            self.document.values.measured.urgent = names


def _model_name(document: Document) -> str:
    if not document.target:
        return ""
    if not document.request:
        return f"{document.target.name.rpartition(':')[2]}, from its config"
    args = document.request.args
    return " ".join([document.target.name, *(f"{name}={value}" for name, value in args.items())])
