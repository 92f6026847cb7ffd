"""What the window remembers. The keys below are version 1; a later version must migrate them."""

from collections.abc import Mapping
from pathlib import Path

from PySide6.QtCore import QByteArray, QSettings

from ....widgets.common.theme import THEMES

VERSION = 1
MOST_RECENT = 10


class Settings:
    def __init__(self, file: Path | None = None) -> None:
        ini = QSettings.Format.IniFormat
        user = QSettings.Scope.UserScope
        self.store = QSettings(str(file), ini) if file else QSettings(ini, user, "checkpoint-doctor", "settings")
        if not self.store.contains("version"):
            self.store.setValue("version", VERSION)

    @property
    def recent(self) -> list[str]:
        return self._list("recent")

    def remember(self, path: Path) -> None:
        self._put_first("recent", str(path))

    @property
    def models(self) -> list[str]:
        """The targets that were chosen last."""
        return self._list("models")

    def remember_model(self, spec: str) -> None:
        self._put_first("models", spec)

    def form(self, name: str) -> dict[str, str]:
        """What was last entered in it."""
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

    def _list(self, key: str) -> list[str]:
        items = self.store.value(key, [], list)
        return [str(item) for item in items if item] if isinstance(items, list) else []

    def _put_first(self, key: str, item: str) -> None:
        self.store.setValue(key, list(dict.fromkeys([item, *self._list(key)]))[:MOST_RECENT])
