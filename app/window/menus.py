"""Builds the menus and their shortcuts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QMenu

from ...engine.base.frameworks import MINDSPORE, TORCH
from ...engine.base.frozen import frozen
from ...engine.base.wording import printable
from ...engine.tasks.checkpoint_paths import model_caches
from ...widgets.common.controls import literal
from ...widgets.common.icons import icon
from ...widgets.common.marks import STATES
from ...widgets.common.theme import THEMES
from ...widgets.dialogs.help_dialog import HelpDialog
from .actions.window_actions import WindowActions
from .document_view import DocumentView
from .main_window import MainWindow
from .pages.page import Page
from .pages.training_run import TrainingRunPage
from .state.document import Document
from .state.workspace import Workspace

Key = QKeySequence.StandardKey
MOST_LISTED = 25


@frozen()
class Commands:
    """The commands that the controller carries out itself."""

    run_group_action: Callable[[str], None]
    close_document: Callable[[], None]
    set_theme: Callable[[str], None]
    stop: Callable[[], None]


class Menus:
    def __init__(
        self, window: MainWindow, workspace: Workspace, view: DocumentView, actions: WindowActions, commands: Commands
    ) -> None:
        self.window = window
        self.workspace = workspace
        self.view = view
        self.actions = actions
        self.commands = commands
        self.page_entries: dict[Page, QAction] = {}
        self.needs: dict[str, list[QAction]] = {"": [], "document": [], "checkpoint": [], "export": []}
        self._file_menu(window.menus["File"])
        self._edit_menu(window.menus["Edit"])
        self._view_menu(window.menus["View"])
        self._tools_menu(window.menus["Tools"])
        self._add(window.menus["Help"], "&Help", lambda: HelpDialog(window).open(), "F1")
        view.sidebar.files.aboutToShow.connect(partial(self._list_files, view.sidebar.files))

    def refresh(self) -> None:
        document = self.workspace.current
        for action in self.needs["document"]:
            action.setEnabled(document is not None)
        for action in self.needs["checkpoint"]:
            action.setEnabled(document is not None and document.is_readable)
        for action in self.needs["export"]:
            action.setEnabled(self.view.can_export)
        # Ctrl and a digit shows the page that stands at that place in the sidebar.
        places = {page: place for place, page in enumerate(self.view.listed, 1)}
        for page, action in self.page_entries.items():
            action.setText(page.title)
            action.setEnabled(page in self.view.available)
            action.setShortcut(f"Ctrl+{places[page]}" if places.get(page, 10) < 10 else "")

    def _add(self, menu: QMenu, text: str, run: Callable[[], object], keys: str | Key = "", need: str = "") -> QAction:
        action = menu.addAction(text)
        action.setShortcuts(QKeySequence.keyBindings(keys) if isinstance(keys, Key) else [QKeySequence(keys)])
        action.triggered.connect(lambda: run())
        self.needs[need].append(action)
        return action

    def _file_menu(self, menu: QMenu) -> None:
        files = self.actions.files
        self._open = self._add(menu, "&Open…", partial(self.window.choose_files, "many"), Key.Open)
        self._add(menu, "Open a &folder…", partial(self.window.choose_files, "folder"), "Ctrl+Shift+O")
        recent = menu.addMenu("Open &recent")
        recent.aboutToShow.connect(partial(self._list_recent, recent))
        caches = menu.addMenu("Open a model cac&he")
        for name, path in model_caches().items():
            self._add(caches, f"The {name}", partial(self.workspace.open, [path], False))
        self._add(menu, "Try an e&xample", files.open_example)
        self._add(menu, "Re&load", lambda: self.view.document.load(), Key.Refresh, "document")
        menu.addSeparator()
        self._add(menu, "&Export…", self.actions.exports.export, "Ctrl+E", "export")
        self._add(menu, "&Apply a recipe…", files.apply_recipe, need="checkpoint")
        self._add(menu, "&Save the recipe…", files.save_recipe, need="checkpoint")
        self._add(menu, "Copy the report as &Markdown", files.copy_report, "Ctrl+Shift+C", "document")
        self._add(menu, "Save the report as H&TML…", files.save_report, need="document")
        menu.addSeparator()
        self._close = self._add(menu, "&Close", self.commands.close_document, Key.Close, "document")
        self._add(menu, "&Quit", self.window.close, "Ctrl+Q")

    def _edit_menu(self, menu: QMenu) -> None:
        stacks = self.workspace.undo
        edits = self.actions.edits
        undo = self._add(menu, "&Undo", stacks.undo, Key.Undo)
        redo = self._add(menu, "&Redo", stacks.redo, Key.Redo)
        for action, possible in ((undo, stacks.canUndoChanged), (redo, stacks.canRedoChanged)):
            action.setEnabled(False)
            possible.connect(action.setEnabled)
        self._add(menu, "Paste an error or a pat&h", self.actions.intake.paste, Key.Paste)
        menu.addSeparator()
        self._add(menu, "Take the &next step", self.view.take_next_step, "Ctrl+N", "document")
        self._add(menu, "&Fix all safe", self.actions.fixes.fix_all_safe, "Ctrl+Return", "checkpoint")
        self._add(menu, "Choose the m&odel…", self.actions.targets.pick, "Ctrl+K", "checkpoint")
        self._add(menu, "Merge an &adapter…", partial(self.window.choose_files, "open"), need="checkpoint")
        self._add(menu, "Extend &positions…", edits.extend_positions, need="checkpoint")
        self._add(menu, "&Change the precision…", edits.cast, need="checkpoint")
        self._add(menu, "Convert names to &MindSpore…", partial(edits.convert, MINDSPORE), need="checkpoint")
        self._add(menu, "Convert names to Py&Torch…", partial(edits.convert, TORCH), need="checkpoint")

    def _view_menu(self, menu: QMenu) -> None:
        def show(page: Page) -> None:
            page.show()
            self.view.focus_page()

        for page in self.view.pages:
            self.page_entries[page] = self._add(menu, page.title, partial(show, page))
        menu.addSeparator()
        self._add(menu, "&Next file", partial(self.workspace.step, 1), "Ctrl+PgDown", "document")
        self._add(menu, "&Previous file", partial(self.workspace.step, -1), "Ctrl+PgUp", "document")
        menu.addSeparator()
        themes = QActionGroup(menu)
        for theme in THEMES:
            action = self._add(menu, f"&{theme.title()} theme", partial(self.commands.set_theme, theme))
            action.setCheckable(True)
            action.setChecked(theme == self.workspace.settings.theme)
            themes.addAction(action)

    def _tools_menu(self, menu: QMenu) -> None:
        jobs = {"repair": "&Repair all…", "average": "&Average…", "compare": "&Compare with…", "evaluate": "&Evaluate…"}
        for job, text in jobs.items():
            self._add(menu, text, partial(self.commands.run_group_action, job), need="document")
        menu.addSeparator()
        self._add(menu, "Check the &values", lambda: self.view.document.check(), need="checkpoint")
        self._add(menu, "&Stop", self.commands.stop, "Esc")
        self._add(menu, "&Python environment…", self.actions.targets.pick_interpreter)

    def _go_to_file(self, document: Document) -> None:
        """Stays on the same page for the other file, unless that page is about all the files."""
        if self.view.current.subject(document):
            self.workspace.visit(document)
        else:
            self.workspace.select(document)

    def _list_recent(self, menu: QMenu) -> None:
        menu.clear()
        for path in self.workspace.settings.recent:
            menu.addAction(literal(printable(path)), partial(self.workspace.open, [Path(path)]))

    def _list_files(self, menu: QMenu) -> None:
        menu.clear()
        documents = [document for document in self.workspace.documents if not document.whole]
        for document in documents[:MOST_LISTED]:
            name = literal(printable(self.workspace.name_of(document)))
            menu.addAction(icon(*STATES[document.standing.state]), name, partial(self._go_to_file, document))
        if len(self.workspace.listed) > min(len(documents), MOST_LISTED):
            menu.addAction(f"All {len(self.workspace.listed):,} files", self.view.find_page(TrainingRunPage).show)
        menu.addSeparator()
        menu.addActions([self._open, self._close])
