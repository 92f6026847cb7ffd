"""The menus, the toolbar and their shortcuts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QMenu, QSizePolicy, QWidget

from ...engine.base.frameworks import MINDSPORE, TORCH
from ...engine.base.wording import printable
from ...engine.tasks.survey import model_caches
from ...widgets.common.controls import button, label, literal, named
from ...widgets.common.theme import THEMES
from .actions.edit_actions import EditActions

if TYPE_CHECKING:
    from .controller import WindowController

Key = QKeySequence.StandardKey


class Menus:
    def __init__(self, controller: "WindowController") -> None:
        self.controller, self.workspace, window = controller, controller.workspace, controller.window
        self.needs: dict[str, list[QAction]] = {"": [], "document": [], "checkpoint": []}
        bar = window.menuBar()
        opening, export = self._file_menu(bar.addMenu("&File"))
        undo, redo = self._edit_menu(bar.addMenu("&Edit"))
        self._view_menu(bar.addMenu("&View"))
        self._tools_menu(bar.addMenu("&Tools"))
        toolbar = window.addToolBar("Main")
        toolbar.setMovable(False)
        toolbar.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        toolbar.addActions([opening, undo, redo])
        toolbar.addWidget(spacer := QWidget())
        spacer.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        toolbar.addWidget(label("Architecture  ", wrap=False))
        self.architecture = named(
            button("", controller.file_actions.pick_architecture, "Choose… (Ctrl+K)"), "Architecture"
        )
        toolbar.addWidget(self.architecture)
        toolbar.addSeparator()
        toolbar.addAction(export)

    def refresh(self) -> None:
        document = self.workspace.current
        snapshot = document.snapshot if document else None
        readable = bool(snapshot and snapshot.checkpoint.format != "unknown")
        for need, met in (("document", document is not None), ("checkpoint", readable)):
            for action in self.needs[need]:
                action.setEnabled(met)
        text = "None: choose…"
        if document and document.target and document.request:
            text = " ".join([document.target.name, *(f"{k}={v}" for k, v in document.request.args.items())])
        elif snapshot and snapshot.diagnosis.candidates:
            text = f"None (detected: {snapshot.diagnosis.candidates[0].label})"
        shown = self.architecture.fontMetrics().elidedText(printable(text), Qt.TextElideMode.ElideRight, 460)
        self.architecture.setText(f" {literal(shown)}  ▾ ")
        self.architecture.setEnabled(readable)

    def _add(self, menu: QMenu, text: str, run: Callable[[], object], keys: str | Key = "", need: str = "") -> QAction:
        action = menu.addAction(text)
        action.setShortcuts(QKeySequence.keyBindings(keys) if isinstance(keys, Key) else [QKeySequence(keys)])
        action.triggered.connect(lambda: run())
        self.needs[need].append(action)
        return action

    def _file_menu(self, menu: QMenu) -> tuple[QAction, QAction]:
        controller, window, tasks = self.controller, self.controller.window, self.controller.file_actions
        opening = self._add(menu, "&Open…", partial(window.choose_files, "many"), Key.Open)
        self._add(menu, "Open a &folder…", partial(window.choose_files, "folder"), "Ctrl+Shift+O")
        recent = menu.addMenu("Open &recent")
        recent.aboutToShow.connect(partial(self._list_recent, recent))
        caches = menu.addMenu("Sca&n")
        for name, path in model_caches().items():
            self._add(caches, f"The {name}", partial(self.workspace.open, [path], False))
        self._add(menu, "Try an e&xample", tasks.open_example)
        self._add(menu, "Re&load", lambda: controller.view.document.load(), Key.Refresh, "document")
        menu.addSeparator()
        export = self._add(menu, "&Export…", tasks.export, "Ctrl+E", "checkpoint")
        self._add(menu, "&Apply a recipe…", tasks.apply_recipe, need="checkpoint")
        self._add(menu, "&Save the recipe…", tasks.save_recipe, need="checkpoint")
        self._add(menu, "Copy the report as &Markdown", tasks.copy_report, "Ctrl+Shift+C", "document")
        self._add(menu, "Save the report as &HTML…", tasks.save_report, need="document")
        menu.addSeparator()
        self._add(menu, "&Close", controller.close_document, Key.Close, "document")
        self._add(menu, "&Quit", window.close, "Ctrl+Q")
        return opening, export

    def _edit_menu(self, menu: QMenu) -> tuple[QAction, QAction]:
        stacks, tasks = self.workspace.undo, EditActions(self.controller.window, self.workspace)
        undo, redo = self._add(menu, "&Undo", stacks.undo, Key.Undo), self._add(menu, "&Redo", stacks.redo, Key.Redo)
        for action, possible in ((undo, stacks.canUndoChanged), (redo, stacks.canRedoChanged)):
            action.setEnabled(False)
            possible.connect(action.setEnabled)
        menu.addSeparator()
        self._add(menu, "&Fix all safe", self.controller.view.fix_all_safe, "Ctrl+Return", "checkpoint")
        self._add(
            menu, "Choose an &architecture…", self.controller.file_actions.pick_architecture, "Ctrl+K", "checkpoint"
        )
        self._add(menu, "Extend &positions…", tasks.extend_positions, need="checkpoint")
        self._add(menu, "&Cast floats…", tasks.cast, need="checkpoint")
        self._add(menu, "Convert names to &MindSpore…", partial(tasks.convert, MINDSPORE), need="checkpoint")
        self._add(menu, "Convert names to Py&Torch…", partial(tasks.convert, TORCH), need="checkpoint")
        return undo, redo

    def _view_menu(self, menu: QMenu) -> None:
        tabs = self.controller.view.tabs

        def show_tab(place: int) -> None:
            if tabs.isTabVisible(place):
                tabs.setCurrentIndex(place)
                tabs.setFocus()

        for place in range(tabs.count()):
            self._add(menu, tabs.tabText(place), partial(show_tab, place), f"Ctrl+{place + 1}", "document")
        menu.addSeparator()
        themes = QActionGroup(menu)
        for theme in THEMES:
            action = self._add(menu, f"&{theme.title()} theme", partial(self.controller.set_theme, theme))
            action.setCheckable(True)
            action.setChecked(theme == self.workspace.settings.theme)
            themes.addAction(action)

    def _tools_menu(self, menu: QMenu) -> None:
        jobs = {"repair": "&Repair all…", "average": "&Average…", "compare": "&Compare", "evaluate": "&Evaluate…"}
        for job, text in jobs.items():
            self._add(menu, text, partial(self.controller.run_group_action, job), need="document")
        menu.addSeparator()
        self._add(menu, "Read the &values", lambda: self.controller.view.document.scan(), need="checkpoint")
        self._add(menu, "&Stop", self.controller.status.cancel, "Esc")
        self._add(menu, "&Python environment…", self.controller.file_actions.pick_interpreter)

    def _list_recent(self, menu: QMenu) -> None:
        menu.clear()
        for path in self.workspace.settings.recent:
            menu.addAction(literal(printable(path)), partial(self.workspace.open, [Path(path)]))
