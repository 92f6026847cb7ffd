"""Drives the window as a user would."""

import time
from pathlib import Path

from checkpoint_doctor.widgets.dialogs.architecture_picker import ArchitecturePicker
from checkpoint_doctor.widgets.dialogs.export_dialog import ExportDialog
from checkpoint_doctor.widgets.dialogs.outcome_dialogs import CrashDialog, ExportedDialog
from checkpoint_doctor.widgets.dialogs.review_dialog import ReviewDialog
from PySide6.QtCore import QEventLoop, QMimeData, QPoint, Qt, QTimer, QUrl
from PySide6.QtGui import QAction, QDragEnterEvent, QDropEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog


def run_events(milliseconds):
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


class Driver:
    def __init__(self, controller):
        self.controller, self.window, self.view = controller, controller.window, controller.view

    @property
    def document(self):
        return self.controller.workspace.current

    @property
    def codes(self):
        return {card.finding.code for card in self.view.findings.cards if card.finding.severity != "info"}

    def until(self, condition):
        deadline = time.monotonic() + 180  # only a hang should fail, never a slow machine
        while not condition():
            assert time.monotonic() < deadline
            run_events(10)

    def wait(self):
        for _ in range(3):  # one job's result may start the next
            self.until(lambda: not self.controller.workspace.jobs.active)
            run_events(5)
        assert [dialog.details.toPlainText() for dialog in self.window.findChildren(CrashDialog)] == []

    def drop(self, *paths):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(str(Path(path).absolute())) for path in paths])
        given = QPoint(300, 300), Qt.CopyAction | Qt.MoveAction, data, Qt.LeftButton, Qt.NoModifier
        for event in (QDragEnterEvent(*given), QDropEvent(*given)):
            QApplication.sendEvent(self.window, event)
            assert event.isAccepted() and event.dropAction() == Qt.CopyAction
        self.wait()

    def click(self, button):
        assert button.isVisible() and button.isEnabled()
        QTest.mouseClick(button, Qt.LeftButton)
        self.wait()

    def type(self, field, text):
        QTest.keyClicks(field, text)

    def menu(self, text):
        (action,) = (a for a in self.window.findChildren(QAction) if a.text().replace("&", "") == text)
        assert action.isEnabled()
        action.trigger()
        self.wait()

    def dialog(self, kind):
        (shown,) = (dialog for dialog in self.window.findChildren(kind) if dialog.isVisible())
        return shown

    def card(self, code):
        return next(card for card in self.view.findings.cards if card.finding.code == code)

    def review(self, code):
        self.click(self.card(code).buttons[0])
        self.click(self.dialog(ReviewDialog).confirm)

    def choose_architecture(self, text):
        self.click(self.controller.menus.architecture)
        picker = self.dialog(ArchitecturePicker)
        picker.search.setText(str(text))
        self.click(picker.confirm)

    def choose_file(self, name):
        dialog = self.dialog(QFileDialog)
        dialog.filesSelected.emit([str(Path(name).absolute())])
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
        self.click(dialog.confirm)
        export = (outcome := self.dialog(ExportedDialog)).export
        self.click(outcome.dismiss)
        return export
