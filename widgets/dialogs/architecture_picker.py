"""Choosing the target: from the catalogue, the user's code, a config, another checkpoint or a pasted error."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QApplication, QFormLayout, QListWidget, QTabWidget, QWidget

from ...engine.base.findings import Refusal
from ...engine.targets.identify import Candidate
from ...engine.targets.resolving import TargetRequest, parse_args
from ..common.controls import (
    Dialog,
    button,
    choose_path,
    field,
    label,
    named,
    panel,
    path_row,
    row,
    size_within_screen,
    text_box,
)

MOST_LISTED = 300


class Entry(NamedTuple):
    text: str
    spec: str
    args: str = ""


@dataclass
class Draft:
    """What was typed last, which a model that fails to build must not cost the user."""

    spec: str = ""
    args: str = ""
    config: str = ""
    error: str = ""


class ArchitecturePicker(Dialog):
    chosen = Signal(object)  # a TargetRequest, or None for no target
    model_file_chosen = Signal(object)  # the app answers with `offer`

    def __init__(
        self,
        parent: QWidget,
        title: str,
        specs: Sequence[str],
        candidates: Sequence[Candidate],
        recent: Sequence[str],
        current: TargetRequest | None,
        draft: Draft,
    ) -> None:
        super().__init__(parent, title, "Use", 700)
        self.specs = specs
        self.draft = draft
        self._filled = ""  # the arguments that came with an entry, and go with it
        self.suggested = _suggestions(candidates, recent, current, draft)
        self.listed: list[Entry] = []
        self.search = field("Search", f"Search {len(specs):,} models, or type model.py:Name or a path")
        self.list = named(QListWidget(), "Models")
        self.args = field("Arguments", "num_classes=7 in_chans=1")
        self.config = field(
            "Config", "For a transformers class", str(current.config or "") if current else draft.config
        )
        self.error = text_box("The error", draft.error, editable=True)
        self.problem = label()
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
        self.add_button("&No model", lambda: self._finish(lambda: None))
        self.lay_out(self.tabs, self.problem)
        size_within_screen(self, 720, 520)
        self.search.textChanged.connect(self._filter)
        self.search.installEventFilter(self)
        self.list.currentRowChanged.connect(self._fill_arguments)
        self.list.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.itemDoubleClicked.connect(self.accept)
        self.finished.connect(self._keep_draft)
        self._filter()
        self.search.setFocus()

    def use_file(self, path: str) -> None:
        if path.endswith(".py"):
            self.problem.setText("This file will be run, in a separate process.")
            self.model_file_chosen.emit(Path(path))
        else:
            self.offer([path])

    def offer(self, specs: Sequence[str]) -> None:
        self.suggested = [*(Entry(spec, spec) for spec in specs), *self.suggested]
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
            self.problem.setText(refusal.findings[0].summary)
        else:
            super().accept()

    def _spec(self) -> str:
        return self.listed[self.list.currentRow()].spec if self.listed else self.search.text().strip()

    def _request(self) -> TargetRequest:
        is_pasted = self.tabs.currentIndex() == 1
        spec = self.error.toPlainText().strip() if is_pasted else self._spec()
        if not spec:
            raise Refusal.of("bad-target", "Nothing is chosen")
        if is_pasted:
            return TargetRequest(f"{spec}\n")
        pairs = filter(None, re.split(r"[\s,]+(?=\w+\s*=)", self.args.text().strip()))
        config = Path(self.config.text()) if self.config.text() else None
        return TargetRequest(spec, parse_args(pairs), config)

    def _keep_draft(self) -> None:
        self.draft.spec = self._spec()
        self.draft.args = self.args.text()
        self.draft.config = self.config.text()
        self.draft.error = self.error.toPlainText()

    def _filter(self) -> None:
        words = self.search.text().lower().split()
        found = [spec for spec in self.specs if all(word in spec.lower() for word in words)]
        found.sort(key=len if words else lambda spec: not spec.startswith("torchv"))
        self.listed = [entry for entry in self.suggested if all(word in entry.text.lower() for word in words)]
        self.listed += [Entry(spec, spec) for spec in found[:MOST_LISTED]]
        self.list.clear()
        self.list.addItems([entry.text for entry in self.listed])
        self.list.setCurrentRow(0)
        if not self.listed and self.args.text() == self._filled:
            self.args.clear()

    def _fill_arguments(self, place: int) -> None:
        if 0 <= place < len(self.listed):
            self._filled = self.listed[place].args
            self.args.setText(self._filled)


def _suggestions(
    candidates: Sequence[Candidate], recent: Sequence[str], current: TargetRequest | None, draft: Draft
) -> list[Entry]:
    def spelled(args: Mapping[str, Any]) -> str:
        return " ".join(f"{name}={value!r}" for name, value in args.items())

    entries = []
    if current and "\n" not in current.spec and len(current.spec) < 300:
        entries.append(Entry(f"{current.spec}   (in use)", current.spec, spelled(current.args)))
    for candidate in candidates:
        remark = "detected" if candidate.rank == 1 else "detected, a weaker fit"
        entries.append(Entry(f"{candidate.label}   ({remark})", candidate.arch, spelled(candidate.changed)))
    for spec in recent:
        args = draft.args if spec == draft.spec else ""
        if all((entry.spec, entry.args) != (spec, args) for entry in entries):
            entries.append(Entry(f"{spec}   (used before)", spec, args))
    return entries
