"""Keeps the sidebar, the header and the page in view in step with the current document."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import QCoreApplication, Qt, Signal
from PySide6.QtWidgets import QAbstractItemView, QFrame, QScrollArea, QStackedWidget, QTableView, QTreeView, QWidget

from ...engine.base.wording import counted
from ...widgets.common.controls import Action, column, label, named, row
from ...widgets.common.marks import Mark
from ...widgets.views.frame.header import Header
from ...widgets.views.frame.sidebar import ChangeRow, Entry, Sidebar
from .actions.fix_actions import CHOOSE_MODEL
from .actions.window_actions import WindowActions
from .pages.details import DetailsPage
from .pages.diagnosis import DiagnosisPage
from .pages.keys import KeysPage
from .pages.overview import OverviewPage
from .pages.page import P, Page, PageContext, Subject
from .pages.parts import PartsPage
from .pages.registry import PAGES
from .pages.tensors import TensorsPage
from .pages.trial_run import TrialRunPage
from .state.document import Document
from .state.standing import DocumentStatus
from .state.workspace import Workspace

EXPORTING = DocumentStatus("unchecked", "Exporting…", "Esc stops the export, and leaves nothing half-written")


class DocumentView(QWidget):
    subject_changed = Signal(str)  # It carries the facts for the status bar.

    def __init__(self, parent: QWidget, workspace: Workspace, actions: WindowActions) -> None:
        super().__init__(parent)
        self.workspace = workspace
        self.window_actions = actions
        self.sidebar = Sidebar(workspace.undo.undo, workspace.undo.redo)
        self.header = Header()
        context = PageContext(parent.window(), workspace, actions, self.find_page)
        self.pages: list[Page] = []
        for kind in PAGES:
            self.pages.append(kind(context))
            _let_the_window_respond()
        self.diagnosis = self.find_page(DiagnosisPage).view
        self.keys = self.find_page(KeysPage).view
        self.tensors = self.find_page(TensorsPage).view
        self.run = self.find_page(TrialRunPage).view
        self.details = self.find_page(DetailsPage).view
        self.parts = self.find_page(PartsPage).view
        self.stack = QStackedWidget()
        self.stale = QFrame()
        self.stale.setObjectName("notice")
        column(row(Mark("warning", 1.2), label("The file has changed on disk.")), on=self.stale, margin=8)
        body = column(self.stack)
        body.setContentsMargins(20, 16, 20, 14)
        layout = row(self.sidebar, column(self.header, self.stale, body))
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        self.setLayout(layout)
        # The pages go in last, and from the outside in: Qt styles a whole page again each time it gets an ancestor.
        for page in self.pages:
            area = named(QScrollArea(widgetResizable=True), page.title)  # A small screen scrolls the page.
            area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            self.stack.addWidget(area)
            area.setWidget(page.view)
            _let_the_window_respond()
        self.available: list[Page] = []
        self.listed: list[Page] = []  # The sidebar shows these.
        self._is_in_folder = False  # Many files were opened together, and the user has not looked at one yet.
        self._wanted: Page | None = None  # It is shown whenever the document has it.
        self._next: Action | None = None
        self._other: Action | None = None
        self._connect()

    @property
    def document(self) -> Document:
        assert self.workspace.current
        return self.workspace.current

    @property
    def current(self) -> Page:
        return self.pages[self.stack.currentIndex()]

    @property
    def page(self) -> QWidget:
        return self.current.view

    @property
    def can_export(self) -> bool:
        """An export is of one file, so a page about many offers none."""
        document = self.workspace.current
        return document is not None and document.can_export and not self.current.subject(document)

    def find_page(self, kind: type[P]) -> P:
        return next(page for page in self.pages if isinstance(page, kind))

    def show_page(self, view: QWidget) -> None:
        self._wanted = next(page for page in self.pages if page.view is view)
        self.refresh()

    def show_first_page(self, documents: Sequence[Document]) -> None:
        """Shows the page on which these documents open."""
        self._wanted = next((page for page in self.pages if page.opens_first(documents)), None)
        self._is_in_folder = bool(self._wanted and self._wanted.subject(documents[0]))
        self.refresh()

    def refresh(self) -> None:
        document = self.workspace.current
        if not document:
            self.available = []
            self.listed = []
            self.forget()
            self.subject_changed.emit("")
            return
        self.available = [page for page in self.pages if page.is_available(document)]
        page = self._wanted if self._wanted and self._wanted in self.available else self._default_page(document)
        self._is_in_folder &= not page.is_about_one_file
        self.listed = [page for page in self.available if not (self._is_in_folder and page.is_about_one_file)]
        self.stack.setCurrentIndex(self.pages.index(page))
        self.stale.setVisible(document.is_stale)
        page.fill(document)
        self._fill_sidebar(document)
        self._fill_header(document)

    def forget(self) -> None:
        """Makes the next refresh draw each page again."""
        for page in self.pages:
            page.forget()

    def focus_page(self) -> None:
        """Gives the focus to the page's table, or to the filled button if the page has none."""
        tables = [table for table in self.page.findChildren(QAbstractItemView) if _is_table(table)]
        (tables[0] if tables else self.header.next).setFocus()

    def take_next_step(self) -> None:
        if self._next:
            self._next.run()

    def _take_other_step(self) -> None:
        if self._other:
            self._other.run()

    def _connect(self) -> None:
        self.sidebar.pages.chosen.connect(lambda place: self.listed[place].show())
        self.sidebar.parts.chosen.connect(
            lambda place: self.workspace.select(self.workspace.family(self.document)[place])
        )
        self.sidebar.change_removed.connect(lambda place: self.document.remove_change(self.document.changes[place]))
        self.header.next_wanted.connect(self.take_next_step)
        self.header.other_wanted.connect(self._take_other_step)
        for page in self.pages:
            page.wanted.connect(partial(self.show_page, page.view))
            page.changed.connect(self.refresh)

    def _default_page(self, document: Document) -> Page:
        """Returns the Overview, or a pipeline's Parts, until a problem shows. The window then stays on Diagnosis."""
        overview = self.find_page(PartsPage) if document.pipeline else self.find_page(OverviewPage)
        if overview in self.available and not document.problems and not document.changes:
            return overview
        diagnosis = self.find_page(DiagnosisPage)
        if document.problems and not self._wanted:
            self._wanted = diagnosis
        return diagnosis

    def _fill_sidebar(self, document: Document) -> None:
        sidebar = self.sidebar
        subject = self.current.subject(document) or Subject(self.workspace.name_of(document), document.facts)
        others = [self.workspace.name_of(other) for other in self.workspace.documents]
        sidebar.show_file(subject.name, " · ".join(subject.facts.split(" · ")[:2]), subject.icon, others)
        self.subject_changed.emit(subject.facts)
        family = self.workspace.family(document)
        parts = [Entry.of_state(member.path.name, member.standing.state) for member in family]
        sidebar.parts.show_entries(parts, family.index(document))
        sidebar.parts.setVisible(len(family) > 1)
        entries = [Entry(page.title, page.icon) for page in self.listed]
        sidebar.pages.show_entries(entries, self.listed.index(self.current))
        note = ""
        if document.changes:
            progress = "exported" if document.exported else "not exported yet"
            note = f"{counted(len(document.changes), 'change')}, {progress}"
        sidebar.show_changes([ChangeRow(change.title, change.cost == "lossless") for change in document.changes], note)
        sidebar.undo.setEnabled(document.undo.canUndo())
        sidebar.redo.setEnabled(document.undo.canRedo())
        sidebar.export.setEnabled(self.can_export)

    def _fill_header(self, document: Document) -> None:
        page = self.current
        is_exporting = self.window_actions.exports.is_exporting(document)
        status = EXPORTING if is_exporting else page.status(document) or document.standing
        self.header.show_standing(status.state, status.headline, status.detail)
        self._next = None if is_exporting else page.next_step(document)
        if not self._next and not is_exporting and not document.is_busy:
            self._next = self.window_actions.fixes.next_step(document, on_keys_page=False)
        self._other = page.other_step(document)
        # Two buttons side by side should not do the same thing.
        is_repeated = not document.target and self._next is not None and self._next.text == CHOOSE_MODEL
        shows_model = page.shows_model and document.is_readable and not is_repeated
        self.header.show_model(_model_name(document), visible=shows_model)
        # While there is no next step, the button keeps its place and its focus, and does nothing.
        self.header.show_next(self._next.text if self._next else "Please wait…")
        self.header.show_other(self._other.text if self._other else "")


def _is_table(view: QAbstractItemView) -> bool:
    return isinstance(view, QTreeView | QTableView) and view.isVisible()


def _let_the_window_respond() -> None:
    """Handles waiting events, because building all the pages takes about 0.3 s.

    Only the welcome page is on screen meanwhile, and it keeps whatever the user asks for until the controller is ready.
    """
    QCoreApplication.processEvents()


def _model_name(document: Document) -> str:
    if not document.target:
        return ""
    if not document.request:
        return f"{document.target.name.rpartition(':')[2]}, from its config"
    args = document.request.args
    return " ".join([document.target.name, *(f"{name}={value}" for name, value in args.items())])
