"""Shows a fix before it is applied: its evidence, its cost, and the other fixes that it rests on."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QWidget

from ...engine.base.findings import Finding, Fix, Topic
from ...engine.base.wording import printable
from ...engine.edits.whole import Resolve
from ..common.controls import Dialog, label, named, text_box

COSTS = {
    "lossless": "Lossless: no learned value changes.",
    "lossy": "Lossy: the export will lack something that the file holds.",
    "needs training": "Needs training: some values will be made up, and the export will list them.",
}
MOST_LINES = 1000


class ReviewDialog(Dialog):
    approved = Signal(object)

    def __init__(self, parent: QWidget, finding: Finding, before: Sequence[Finding]) -> None:
        super().__init__(parent, "Review a fix", "Apply", 760)
        self.fixes: list[Fix] = [*filter(None, [finding.fix]), *finding.choices]
        self.finding = finding
        self.before = [step.fix for step in before if step.fix]
        self.which = named(QComboBox(), "Fix")
        self.cost = label(bold=True)
        self.evidence = text_box("Evidence")
        self.evidence.setLineWrapMode(self.evidence.LineWrapMode.NoWrap)
        self.which.addItems([printable(fix.title) for fix in self.fixes])
        title = label(printable(finding.heading), scale=1.4)
        detail = label(printable(finding.detail[:1500]), muted=True)
        self.lay_out(title, detail, self.which, self.evidence, self.cost)
        self.which.setVisible(len(self.fixes) > 1)
        self.which.currentIndexChanged.connect(self._show)
        self.accepted.connect(lambda: self.approved.emit(self.fixes[self.which.currentIndex()]))
        self._show()
        (self.which if len(self.fixes) > 1 else self.confirm).setFocus()

    def _show(self) -> None:
        fix = self.fixes[self.which.currentIndex()]
        lines = list(fix.evidence[:MOST_LINES])
        for earlier in self.before:
            lines += ["", f"Applied first: {earlier.title} ({earlier.cost})", *earlier.evidence[:MOST_LINES]]
        self.evidence.setPlainText("\n".join(map(printable, lines)).strip())
        self.evidence.setVisible(bool(lines))
        self.cost.setText(self._cost_of(fix))

    def _cost_of(self, fix: Fix) -> str:
        """Says what the user takes on. A fix that only accepts a risk changes nothing, and is still not harmless."""
        if self.finding.withdrawn_by_run:
            return "If the guess is wrong, the export will load and give wrong outputs."
        if self.finding.topic is Topic.VALUES and all(isinstance(edit, Resolve) for edit in fix.edits):
            return "The export will hold the damaged values."
        return COSTS[max((one.cost for one in (fix, *self.before)), key=list(COSTS).index)]
