"""Carries out the Edit menu's changes, which no finding asks for. Each is shown for review first."""

from collections.abc import Callable, Iterable

from PySide6.QtWidgets import QInputDialog, QWidget

from ....engine.base.findings import Finding, Refusal, errors_in
from ....engine.base.frameworks import Framework
from ....engine.checks.context import CheckContext, Options
from ....engine.checks.keys import framework_names
from ....engine.checks.shapes import positions
from ....engine.checks.values import cast
from ....engine.tasks.revision import Revision
from ....widgets.dialogs.export_dialog import DTYPES
from ....widgets.dialogs.review_dialog import ReviewDialog
from ..state.history import Change
from ..state.workspace import Workspace


class EditActions:
    def __init__(self, window: QWidget, workspace: Workspace) -> None:
        self.window = window
        self.workspace = workspace

    def extend_positions(self) -> None:
        dialog = self._question("Extend positions", "How many positions (tokens) should the model take?")
        dialog.setIntRange(1, 1 << 24)
        dialog.setIntValue(1024)
        dialog.intValueSelected.connect(lambda count: self._offer(positions.check, Options(extend_positions=count)))
        dialog.open()

    def cast(self) -> None:
        dialog = self._question("Change the precision", "Store the floating-point weights as")
        dialog.setComboBoxItems(DTYPES[1:])
        dialog.textValueSelected.connect(lambda dtype: self._offer(cast.check, Options(dtype=dtype)))
        dialog.open()

    def convert(self, framework: Framework) -> None:
        self._offer(framework_names.check, Options(framework=framework))

    def _question(self, title: str, text: str) -> QInputDialog:
        dialog = QInputDialog(self.window)
        dialog.setWindowTitle(title)
        dialog.setLabelText(text)
        dialog.finished.connect(dialog.deleteLater)
        return dialog

    def _offer(self, check: Callable[[CheckContext], Iterable[Finding]], options: Options) -> None:
        """Runs one check that the user asked for, and shows its fix for review."""
        document = self.workspace.current
        if not document:
            return

        def work(revision: Revision) -> Finding:
            found = list(check(CheckContext(revision.replay(), None, options, [])))
            if offered := [finding for finding in found if finding.fix]:
                return offered[0]
            raise Refusal(errors_in(found) or [Finding("no-change", "info", "There is nothing to change")])

        def show(finding: Finding) -> None:
            dialog = ReviewDialog(self.window, finding, ())
            dialog.approved.connect(lambda fix: document.add_changes([Change.of(finding, fix)]))
            dialog.open()

        document.when_settled(lambda: document.start("engine", work, show))
