"""The verdict, and the button that applies every safe fix."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from ...engine.base.findings import Finding
from ...engine.base.verdict import headline, worst
from ...engine.base.wording import counted
from ..common.controls import button, column, label, row
from ..common.marks import Mark


class VerdictBar(QWidget):
    fix_all = Signal()
    export = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.mark, self.headline, self.facts = Mark("good", 1.9), label(scale=1.35, bold=True), label()
        self.fix_button = button("", self.fix_all.emit, "Apply every fix that changes no value and guesses nothing")
        self.export_button = button("Export…", self.export.emit)
        line = row(self.mark, column(self.headline, self.facts), self.fix_button, self.export_button)
        line.setStretch(1, 1)
        column(line, on=self, margin=6)

    def show_verdict(self, findings: Sequence[Finding], facts: str, safe: int, edited: bool, exported: bool) -> None:
        self._show(headline(findings), facts)
        self.mark.set_state(worst(findings) or "sound")
        self.fix_button.setText(f"Fix {counted(safe, 'problem')}")
        self.fix_button.setVisible(safe > 0)
        if edited and not safe and worst(findings) != "error":
            state = "Exported; the source file is as it was" if exported else "Ready to export"
            self.headline.setText(state if worst(findings) is None else f"{state}. {headline(findings)}")
            self.export_button.setVisible(not exported)

    def show_waiting(self, text: str, facts: str = "") -> None:
        self._show(text, facts)
        self.mark.set_state("info")

    def _show(self, text: str, facts: str) -> None:
        self.headline.setText(text)
        self.facts.setText(facts)
        self.fix_button.hide()
        self.export_button.hide()
