"""Choosing the target: from the catalogue, the user's code, a config, another checkpoint or a pasted error."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QApplication, QFormLayout, QListWidget, QTabWidget, QWidget

from ...engine.base.findings import Refusal
from ...engine.targets.identify import Candidate
from ...engine.targets.resolving import TargetRequest, parse_args
from ..common.controls import Dialog, button, choose_path, field, label, named, panel, path_row, row, text_box

MOST_LISTED = 300


class ArchitecturePicker(Dialog):
    chosen = Signal(object)  # a TargetRequest, or None for no target
    model_file_chosen = Signal(object)  # the app answers with `offer`

    def __init__(
        self, parent: QWidget, specs: Sequence[str], candidates: Sequence[Candidate], current: TargetRequest | None
    ) -> None:
        super().__init__(parent, "Choose an architecture", "Use", 700)
        self.specs = specs
        self.suggested = [
            (f"{c.label}   (detected{', a weaker fit' * (c.rank > 1)})", c.arch, c.changed) for c in candidates
        ]
        self.listed: list[tuple[str, str, dict[str, int]]] = []
        self.search = field("Search", f"Search {len(specs):,} models, or type model.py:Name or a path")
        self.list = named(QListWidget(), "Architectures")
        self.args, self.config = (
            field("Arguments", "num_classes=7 in_chans=1"),
            field("Config", "For a transformers class"),
        )
        self.error, self.problem = text_box("The error", editable=True), label()
        self.error.setPlaceholderText('Paste the whole error: Missing key(s) in state_dict: "…')
        form = QFormLayout()
        form.addRow("&Arguments", self.args)
        form.addRow("config.json", path_row(self.config, "A config.json"))
        browse = button(
            "From a &file…", lambda: choose_path(self, "A model's .py, a config.json or a checkpoint", self.use_file)
        )
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.addTab(panel(row(self.search, browse), self.list, form), "&Model")
        self.tabs.addTab(panel(self.error), "Pasted &error")
        self.add_button("&No architecture", lambda: self._finish(lambda: None))
        self.lay_out(self.tabs, self.problem)
        self.resize(720, 500)
        self.search.textChanged.connect(self._filter)
        self.search.installEventFilter(self)
        self.list.currentRowChanged.connect(self._fill_arguments)
        self.list.itemDoubleClicked.connect(self.accept)
        if current and "\n" not in current.spec and len(current.spec) < 300:
            self.suggested.append((f"{current.spec}   (in use)", current.spec, dict(current.args)))
            self.config.setText(str(current.config or ""))
        self._filter()
        self.search.setFocus()

    def use_file(self, path: str) -> None:
        if path.endswith(".py"):
            self.problem.setText("This file will be run, in a separate process.")
            self.model_file_chosen.emit(Path(path))
        else:
            self.offer([path])

    def offer(self, specs: Sequence[str]) -> None:
        self.suggested = [*((spec, spec, {}) for spec in specs), *self.suggested]
        self.search.clear()
        self._filter()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """The arrow keys move through the list while the search keeps the focus."""
        if isinstance(event, QKeyEvent) and event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            return QApplication.sendEvent(self.list, event)
        return False

    def accept(self) -> None:
        self._finish(self._request)

    def _finish(self, request: Callable[[], TargetRequest | None]) -> None:
        try:
            self.chosen.emit(request())
        except Refusal as refusal:
            self.problem.setText(str(refusal))
        else:
            super().accept()

    def _request(self) -> TargetRequest:
        pasted, typed = self.tabs.currentIndex() == 1, self.search.text().strip()
        spec = (
            self.error.toPlainText().strip()
            if pasted
            else self.listed[self.list.currentRow()][1]
            if self.listed
            else typed
        )
        if not spec:
            raise Refusal.of("bad-target", "Nothing is chosen")
        pairs = filter(None, re.split(r"[\s,]+(?=\w+\s*=)", self.args.text().strip()))
        config = Path(self.config.text()) if self.config.text() else None
        return TargetRequest(f"{spec}\n") if pasted else TargetRequest(spec, parse_args(pairs), config)

    def _filter(self) -> None:
        words = self.search.text().lower().split()
        found = [spec for spec in self.specs if all(word in spec.lower() for word in words)]
        found.sort(key=len if words else lambda spec: not spec.startswith("torchv"))
        self.listed = [entry for entry in self.suggested if all(word in entry[0].lower() for word in words)]
        self.listed += [(spec, spec, {}) for spec in found[:MOST_LISTED]]
        self.list.clear()
        self.list.addItems([text for text, _, _ in self.listed])
        self.list.setCurrentRow(0)

    def _fill_arguments(self, place: int) -> None:
        if 0 <= place < len(self.listed):
            self.args.setText(" ".join(f"{name}={value!r}" for name, value in self.listed[place][2].items()))
