"""Asks for the strength of a merge, and for an alpha where no file states one, and shows what the merge would do."""

import math
from collections.abc import Sequence

from PySide6.QtCore import QLocale, Qt, Signal
from PySide6.QtWidgets import QDoubleSpinBox, QFormLayout, QSlider, QWidget

from ...engine.base.findings import Finding, Fix
from ...engine.base.wording import printable
from ..common.controls import STRETCH, Dialog, field, label, named, panel, refill, row, scrolling, size_within_screen
from ..common.marks import State, marked

STEPS = 20  # The slider takes this many steps to a strength of 1.
MOST_LINES = 20


class MergeDialog(Dialog):
    edited = Signal()  # The app answers with `show_offer` or `show_obstacles`.

    def __init__(self, parent: QWidget, adapter: str, base: str, rank: int | None) -> None:
        """Builds the dialog. `rank` is given only if alpha has to be asked for."""
        super().__init__(parent, "Merge an adapter", "Merge")
        self.needs_alpha = rank is not None
        self.fix: Fix | None = None
        self._last_strength = 1.0
        self.strength = named(QDoubleSpinBox(minimum=-100, maximum=100, singleStep=0.05, value=1), "Strength")
        self.strength.setLocale(QLocale.c())
        self.slider = named(QSlider(Qt.Orientation.Horizontal), "Strength")
        self.slider.setRange(0, 2 * STEPS)
        self.slider.setValue(STEPS)
        self.slider.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.alpha = field("Alpha", f"lora_alpha of the training script; often {rank} or twice that")
        form = QFormLayout()
        form.addRow("Strength", row(self.strength, self.slider))
        form.addRow("&Alpha", self.alpha)
        form.setRowVisible(self.alpha, self.needs_alpha)
        self.area = scrolling("What the merge does")
        self.lay_out(label(printable(f"Merge {adapter} into {base}"), scale=1.4), form, self.area)
        size_within_screen(self, 680, 380)
        self.slider.actionTriggered.connect(lambda: self.strength.setValue(self.slider.sliderPosition() / STEPS))
        self.strength.valueChanged.connect(self._on_strength)
        self.alpha.textChanged.connect(self._on_edit)
        self.confirm.setEnabled(False)
        (self.alpha if self.needs_alpha else self.strength).setFocus()

    @property
    def given_alpha(self) -> float | None:
        try:
            alpha = float(self.alpha.text())
        except ValueError:
            return None
        return alpha if math.isfinite(alpha) and alpha > 0 else None

    def ask_for_alpha(self) -> None:
        text = "No file states the adapter's alpha, which scales all that it adds. A guess would merge it wrongly."
        self._show([("unproved", text)])

    def show_offer(self, findings: Sequence[Finding]) -> None:
        """Shows what the merge would do. The first finding has the fix, and the others are warnings."""
        offer, *warnings = findings
        self.fix = offer.fix
        if not offer.fix:
            self.show_obstacles(findings)
            return
        evidence: list[tuple[State, str]] = [("info", line) for line in offer.fix.evidence]
        self._show([*(("warning", warning.summary) for warning in warnings), *evidence])

    def show_obstacles(self, findings: Sequence[Finding]) -> None:
        self._show([("error", finding.summary) for finding in findings])

    def _show(self, lines: Sequence[tuple[State, str]]) -> None:
        refill(self.area, panel(*(marked(state, printable(text[:600])) for state, text in lines[:MOST_LINES]), STRETCH))
        self.confirm.setEnabled(self.fix is not None)

    def _on_strength(self, strength: float) -> None:
        if strength == self._last_strength:  # Qt sends it again on Return, which is meant for the Merge button.
            return
        self._last_strength = strength
        self.slider.setValue(round(strength * STEPS))
        self._on_edit()

    def _on_edit(self) -> None:
        self.fix = None
        self.confirm.setEnabled(False)
        self.edited.emit()
