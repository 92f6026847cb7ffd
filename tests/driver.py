"""Drives the window as a user would."""

import threading
import time
from pathlib import Path
from types import SimpleNamespace

from checkpoint_doctor.widgets.dialogs.architecture_picker import ArchitecturePicker
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from checkpoint_doctor.widgets.dialogs.export_preview import PurposeExportDialog
from checkpoint_doctor.widgets.dialogs.outcome_dialogs import CrashDialog
from checkpoint_doctor.widgets.dialogs.review_dialog import ReviewDialog
from PySide6.QtCore import QEventLoop, QMimeData, QPoint, Qt, QTimer, QUrl
from PySide6.QtGui import QAction, QDragEnterEvent, QDropEvent, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog


def run_events(milliseconds):
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


class Barrier:
    """Holds each call of a function on its worker, until it is released."""

    def __init__(self, monkeypatch, module, name):
        self.reached = threading.Event()
        self.released = threading.Event()
        function = getattr(module, name)

        def held(*args, **kwargs):
            self.reached.set()
            assert self.released.wait(180)
            return function(*args, **kwargs)

        monkeypatch.setattr(module, name, held)


class Driver:
    def __init__(self, controller):
        self.controller = controller
        self.window = controller.window
        self.view = controller.view

    @property
    def document(self):
        return self.controller.workspace.current

    @property
    def cards(self):
        """The cards of the Diagnosis page, which is brought into view in place of a page that only reports."""
        if self.view.current.title in ("Overview", "Model", "Last export"):
            self.go_to("Diagnosis")
        return self.view.diagnosis.cards

    @property
    def codes(self):
        return {card.finding.code for card in self.cards if card.finding.severity != "info"}

    @property
    def state(self):
        return self.view.header.mark.state

    @property
    def changes(self):
        return [change.title for change in self.view.sidebar.rows]

    @property
    def pages(self):
        """The titles that the sidebar lists."""
        return [entry.text for entry in self.view.sidebar.pages.entries]

    def go_to(self, title):
        """Clicks a page in the sidebar, and returns its view."""
        pages = self.view.sidebar.pages
        place = pages.visualItemRect(pages.item(self.pages.index(title))).center()
        QTest.mouseClick(pages.viewport(), Qt.LeftButton, pos=place)
        self.wait()
        assert self.view.current.title == title
        return self.view.page

    def until(self, condition):
        deadline = time.monotonic() + 180  # only a hang should fail, never a slow machine
        while not condition():
            assert time.monotonic() < deadline
            run_events(10)

    def wait(self):
        for _ in range(3):  # one job's result may start the next
            self.until(self._is_idle)
            run_events(5)
        assert [dialog.details.toPlainText() for dialog in self.window.findChildren(CrashDialog)] == []

    def _is_idle(self):
        forms = [form for form in self.window.findChildren(PurposeExportDialog) if form.isVisible()]
        return not self.controller.workspace.jobs.active and all(form.is_previewed for form in forms)

    def drop(self, *paths):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(str(Path(path).absolute())) for path in paths])
        given = QPoint(300, 300), Qt.CopyAction | Qt.MoveAction, data, Qt.LeftButton, Qt.NoModifier
        for event in (QDragEnterEvent(*given), QDropEvent(*given)):
            QApplication.sendEvent(self.window, event)
            assert event.isAccepted() and event.dropAction() == Qt.CopyAction
        self.wait()

    def click(self, button, wait=True):
        assert button.isVisible() and button.isEnabled()
        QTest.mouseClick(button, Qt.LeftButton, pos=QPoint(8, button.height() // 2))
        self.wait() if wait else run_events(5)

    def next(self, text):
        """Clicks the filled button, which must say this."""
        assert self.view.header.next.text().startswith(text), self.view.header.next.text()
        self.click(self.view.header.next)

    def press(self, widget, keys):
        """With the focus on the widget, so that shortcuts work as they do for a user."""
        widget.window().activateWindow()
        self.until(widget.window().isActiveWindow)
        widget.setFocus()
        QTest.keySequence(widget, QKeySequence(keys))
        self.wait()

    def paste(self, text):
        QApplication.clipboard().setText(text)
        self.press(self.window, "Ctrl+V")

    def key_rows(self):
        return [node.value for node in self.view.keys.table.rows.root.children]

    def select_keys(self, *names):
        """Clicks the rows of the Keys page that have these names on either side."""
        table = self.view.keys.table
        table.clearSelection()
        for name in names:
            (place,) = (n for n, row in enumerate(self.key_rows()) if name == (row.ours or row.theirs))
            table.scrollTo(index := table.rows.index(place, 2))
            QTest.mouseClick(table.viewport(), Qt.LeftButton, Qt.ControlModifier, table.visualRect(index).center())
        return table

    def type(self, field, text):
        QTest.keyClicks(field, text)

    def menu(self, text, wait=True):
        actions = [action for action in self.window.menuBar().findChildren(QAction) if not action.menu()]
        (action,) = (action for action in actions if action.text().replace("&", "") == text)
        assert action.isEnabled()
        action.trigger()
        self.wait() if wait else run_events(5)

    def dialog(self, kind):
        (shown,) = (dialog for dialog in self.window.findChildren(kind) if dialog.isVisible())
        return shown

    def card(self, code):
        return next(card for card in self.cards if card.finding.code == code)

    def review(self, code):
        self.click(self.card(code).buttons[0])
        self.click(self.dialog(ReviewDialog).confirm)

    def choose_architecture(self, text):
        self.menu("Choose the model…")
        picker = self.dialog(ArchitecturePicker)
        picker.search.setText(str(text))
        self.click(picker.confirm)

    def choose_file(self, *names):
        dialog = self.dialog(QFileDialog)
        dialog.filesSelected.emit([str(Path(name).absolute()) for name in names])
        dialog.close()
        self.wait()

    def export(self, name, verify=False, contents=None, start="Export…"):
        if start:
            self.menu(start)
        dialog = self.dialog(ExportDialog)
        dialog.path.clear()
        self.type(dialog.path, name)
        dialog.verify.setChecked(verify)
        if contents is not None:
            dialog.contents.setCurrentIndex(contents)
        self.wait()
        return self.finish_export().export

    def finish_export(self):
        """Confirms the export, and returns what its page shows. The window is left on that page."""
        form = self.dialog(ExportDialog)
        assert form.confirm.isEnabled(), [finding.summary for finding in form.preview.obstacles]
        self.click(form.confirm)
        page = self.view.current
        assert page.title == "Last export"
        assert page.view.outcome, [card.finding.summary for card in page.view.refusal.cards]
        return SimpleNamespace(export=page.attempt.ending.export, outcome=page.view.outcome)
