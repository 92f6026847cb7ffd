"""Holds what the window remembers. Version 2 adds the choices of code to version 1, and changes no other key."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import QByteArray, QSettings

from ....widgets.common.theme import THEMES

VERSION = 2
MOST_RECENT = 10
MOST_CHOICES = 100


class CodeChoice(NamedTuple):
    """The model that the user built for a checkpoint from their own code. Every field is text, as it is stored."""

    checkpoint: str
    code: str  # This is the folder or file that was searched.
    spec: str
    args: list[str]  # Each has the form name=value.
    python: str
    config: str  # This is the settings file that the user chose, if any.


class Settings:
    def __init__(self, file: Path | None = None) -> None:
        ini = QSettings.Format.IniFormat
        user = QSettings.Scope.UserScope
        self.store = QSettings(str(file), ini) if file else QSettings(ini, user, "checkpoint-doctor", "settings")
        if str(self.store.value("version", 1)) == "1":
            self.store.setValue("version", VERSION)

    @property
    def recent(self) -> list[str]:
        return self._list("recent")

    def remember(self, path: Path) -> None:
        self._put_first("recent", str(path))

    @property
    def models(self) -> list[str]:
        """Returns the models that were chosen last, the latest first."""
        return self._list("models")

    def remember_model(self, spec: str) -> None:
        self._put_first("models", spec)

    def code_choice(self, checkpoint: Path) -> CodeChoice | None:
        """Returns the choice for this checkpoint, or else the latest for a save that differs only in its numbers."""
        choices = [choice for choice in self._code_choices() if _series(Path(choice.checkpoint)) == _series(checkpoint)]
        return min(choices, key=lambda choice: choice.checkpoint != str(checkpoint), default=None)

    def remember_code(self, choice: CodeChoice) -> None:
        others = [other for other in self._code_choices() if other.checkpoint != choice.checkpoint]
        self._save_code_choices([choice, *others][:MOST_CHOICES])

    def forget_code(self, checkpoint: Path) -> None:
        self._save_code_choices([choice for choice in self._code_choices() if choice.checkpoint != str(checkpoint)])

    def form(self, name: str) -> dict[str, str]:
        """Returns what was last entered in a form."""
        prefix = f"forms/{name}/"
        keys = [key for key in self.store.allKeys() if key.startswith(prefix)]
        return {key.removeprefix(prefix): str(self.store.value(key)) for key in keys}

    def save_form(self, name: str, values: Mapping[str, str]) -> None:
        for key, value in values.items():
            self.store.setValue(f"forms/{name}/{key}", value)

    @property
    def python(self) -> str | None:
        return str(self.store.value("python", "")) or None

    @python.setter
    def python(self, path: str | None) -> None:
        self.store.setValue("python", path or "")

    @property
    def theme(self) -> str:
        name = str(self.store.value("theme"))
        return name if name in THEMES else THEMES[0]

    @theme.setter
    def theme(self, name: str) -> None:
        self.store.setValue("theme", name)

    def layout(self, part: str) -> QByteArray:
        state = self.store.value(f"layout/{part}")
        return state if isinstance(state, QByteArray) else QByteArray()

    def save_layout(self, part: str, state: QByteArray) -> None:
        self.store.setValue(f"layout/{part}", state)

    def _code_choices(self) -> list[CodeChoice]:
        choices = []
        for place in range(self.store.beginReadArray("code")):
            self.store.setArrayIndex(place)
            texts = {key: str(self.store.value(key, "")) for key in CodeChoice._fields if key != "args"}
            choices.append(CodeChoice(args=self._list("args"), **texts))
        self.store.endArray()
        return choices

    def _save_code_choices(self, choices: list[CodeChoice]) -> None:
        self.store.remove("code")
        self.store.beginWriteArray("code")
        for place, choice in enumerate(choices):
            self.store.setArrayIndex(place)
            for key, value in choice._asdict().items():
                self.store.setValue(key, value or "")
        self.store.endArray()

    def _list(self, key: str) -> list[str]:
        items = self.store.value(key, [], list)
        return [str(item) for item in items if item] if isinstance(items, list) else []

    def _put_first(self, key: str, item: str) -> None:
        self.store.setValue(key, list(dict.fromkeys([item, *self._list(key)]))[:MOST_RECENT])


def _series(checkpoint: Path) -> tuple[Path, str]:
    return checkpoint.parent, re.sub(r"\d+", "", checkpoint.name)
