"""Asks for a model: from the catalogue, the user's code, a config, another checkpoint or a pasted error."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QApplication, QFormLayout, QListWidget, QTabWidget, QWidget

from ...engine.base.findings import Refusal
from ...engine.core.candidates import Candidate
from ...engine.targets.request import TargetRequest, parse_args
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
    assumed: frozenset[str] = frozenset()  # These of its arguments are only guesses.


@dataclass
class Draft:
    """Keeps what was typed last, so that a model that fails to build does not cost the user their typing."""

    spec: str = ""
    args: str = ""
    config: str = ""
    error: str = ""


class ArchitecturePicker(Dialog):
    chosen = Signal(object)  # It carries a TargetRequest, or None for no model.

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
        self._filled = ""  # These arguments came with an entry, and go with it.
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
        file_title = "A model's .py or notebook, a config.json or a checkpoint"
        browse = button("A &file…", lambda: choose_path(self, file_title, self.use_file))
        folder = button("My co&de…", lambda: choose_path(self, "The folder with the code", self.use_file, "folder"))
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.addTab(panel(row(self.search, folder, browse), self.list, form), "&Model")
        self.tabs.addTab(panel(self.error), "Pasted &error")
        self.add_button("&No model", lambda: self._finish(lambda: None))
        self.lay_out(self.tabs, self.problem)
        size_within_screen(self, 720, 520)
        self.search.textChanged.connect(self._filter)
        self.search.textChanged.connect(self._warn_of_code)
        self.list.currentRowChanged.connect(self._warn_of_code)
        self.search.installEventFilter(self)
        self.list.currentRowChanged.connect(self._fill_arguments)
        self.list.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.itemDoubleClicked.connect(self.accept)
        self.finished.connect(self._keep_draft)
        self._filter()
        self.search.setFocus()

    def use_file(self, path: str) -> None:
        self.suggested = [Entry(path, path), *self.suggested]
        self.search.clear()
        self._filter()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Lets the arrow keys move through the list while the search keeps the focus."""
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

    def _warn_of_code(self) -> None:
        names_code = re.search(r"\.(py|ipynb):", self._spec())
        self.problem.setText("Using it runs this class's code, in a separate process." if names_code else "")

    def _spec(self) -> str:
        return self.listed[self.list.currentRow()].spec if self.listed else self.search.text().strip()

    def _request(self) -> TargetRequest:
        is_pasted = self.tabs.currentIndex() == 1
        spec = self.error.toPlainText().strip() if is_pasted else self._spec()
        if not spec:
            raise Refusal.of("bad-target", "Choose a model from the list, or type one")
        if is_pasted:
            return TargetRequest(f"{spec}\n")
        config = Path(self.config.text()) if self.config.text() else None
        args = parse_args(_pairs(self.args.text()))
        # A guess that came with the entry stays a guess, unless the user has changed its value.
        entry = self.listed[self.list.currentRow()] if self.listed else Entry(spec, spec)
        offered = parse_args(_pairs(entry.args))
        assumed = frozenset(name for name in entry.assumed if args.get(name) == offered.get(name))
        return TargetRequest(spec, args, config, assumed=assumed)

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


def _pairs(text: str) -> list[str]:
    """Splits the typed arguments into texts of the form name=value."""
    return [pair for pair in re.split(r"[\s,]+(?=[\w.]+\s*=)", text.strip()) if pair]


def _suggestions(
    candidates: Sequence[Candidate], recent: Sequence[str], current: TargetRequest | None, draft: Draft
) -> list[Entry]:
    def spelled(args: Mapping[str, Any]) -> str:
        return " ".join(f"{name}={value!r}" for name, value in args.items())

    entries = []
    if current and "\n" not in current.spec and len(current.spec) < 300:
        entries.append(Entry(f"{current.spec}   (in use)", current.spec, spelled(current.args), current.assumed))
    for candidate in candidates:
        remark = "detected" if candidate.rank == 1 else "detected, a weaker fit"
        remark = candidate.verdict or remark
        assumed = frozenset(guess.name for guess in candidate.guesses)
        entries.append(Entry(f"{candidate.arch}   ({remark})", candidate.arch, spelled(candidate.changed), assumed))
    for spec in recent:
        args = draft.args if spec == draft.spec else ""
        if all((entry.spec, entry.args) != (spec, args) for entry in entries):
            entries.append(Entry(f"{spec}   (used before)", spec, args))
    return entries
