"""What the window remembers. The keys below are version 1; a later version must migrate them."""

from pathlib import Path

from PySide6.QtCore import QByteArray, QSettings

from ....widgets.common.theme import THEMES

VERSION = 1
MOST_RECENT = 10


class Settings:
    def __init__(self, file: Path | None = None) -> None:
        ini, user = QSettings.Format.IniFormat, QSettings.Scope.UserScope
        self.store = QSettings(str(file), ini) if file else QSettings(ini, user, "checkpoint-doctor", "settings")
        if not self.store.contains("version"):
            self.store.setValue("version", VERSION)

    @property
    def recent(self) -> list[str]:
        paths = self.store.value("recent", [], list)
        return [str(path) for path in paths if path] if isinstance(paths, list) else []

    def remember(self, path: Path) -> None:
        self.store.setValue("recent", list(dict.fromkeys([str(path), *self.recent]))[:MOST_RECENT])

    @property
    def python(self) -> str | None:
        return str(self.store.value("python", "")) or None

    @python.setter
    def python(self, path: str | None) -> None:
        self.store.setValue("python", path or "")

    @property
    def theme(self) -> str:
        return name if (name := str(self.store.value("theme"))) in THEMES else THEMES[0]

    @theme.setter
    def theme(self, name: str) -> None:
        self.store.setValue("theme", name)

    def layout(self, part: str) -> QByteArray:
        state = self.store.value(f"layout/{part}")
        return state if isinstance(state, QByteArray) else QByteArray()

    def save_layout(self, part: str, state: QByteArray) -> None:
        self.store.setValue(f"layout/{part}", state)
