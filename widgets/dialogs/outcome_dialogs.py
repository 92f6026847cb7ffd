"""What the window says when work ends: an export's proof, a refusal's reasons, or an error of our own."""

from collections.abc import Sequence

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QWidget

from ...engine.base.findings import Finding, obstacles
from ...engine.base.wording import counted, printable, short_list
from ...engine.export.exporting import Export
from ..common.controls import Dialog, label, row, text_box
from ..common.marks import Mark
from ..views.findings_view import FindingsView

_HEADLINES = {
    "strict-load": "Exported, and loaded into the model",
    "loader": "Exported, and loaded by the real framework",
    "re-read": "Exported; checked by our own re-read only",
    "none": "Exported, but not proved",
}


class ExportedDialog(Dialog):
    def __init__(self, parent: QWidget, export: Export, notes: Sequence[str] = ()) -> None:
        super().__init__(parent, "Exported", width=720)
        self.export = export
        proved = export.proof.level in ("strict-load", "loader")
        title = row(
            Mark("good" if proved else "warning", 1.4), label(_HEADLINES[export.proof.level], scale=1.3, bold=True)
        )
        texts = [short_list([str(file) for file in export.files]), export.proof.text, *export.notes, *notes]
        untrained: list[QWidget] = []
        if export.untrained:
            lines = "\n".join(printable(f"{name}: {what}") for name, what in export.untrained.items())
            untrained = [
                label(f"Untrained: {counted(len(export.untrained), 'tensor')}", bold=True),
                text_box("Untrained", lines),
            ]
        snippet = text_box("Python that loads it", export.snippet)
        for box in (snippet, *untrained[1:]):
            box.setMaximumHeight(5 * box.fontMetrics().height() + 10)
        self.add_button("Copy &Python", lambda: QGuiApplication.clipboard().setText(export.snippet))
        self.lay_out(title, *(label(printable(text)) for text in texts), *untrained, snippet)


class RefusalDialog(Dialog):
    def __init__(self, parent: QWidget, findings: Sequence[Finding]) -> None:
        super().__init__(parent, "That could not be done", width=720)
        self.findings = FindingsView()
        self.findings.show_findings(obstacles(findings) or findings, fixable=False)
        self.lay_out(self.findings)
        self.resize(720, min(90 + 110 * len(self.findings.cards), 520))


class CrashDialog(Dialog):
    def __init__(self, parent: QWidget, details: str) -> None:
        super().__init__(parent, "An unexpected error", width=720)
        self.details = text_box("Details", details)
        self.add_button("Copy &details", lambda: QGuiApplication.clipboard().setText(details))
        self.lay_out(
            label("Checkpoint Doctor met an error of its own. Your files have not been changed."), self.details
        )
