"""Light and dark, and the colours of severities in each."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QGuiApplication, QPalette
from PySide6.QtWidgets import QApplication, QLabel

from ...engine.base.findings import Severity
from ...engine.base.verdict import MARKS
from .controls import label

THEMES = ("system", "light", "dark")
_TONES = {  # on light, on dark
    "error": ("#b91c1c", "#fca5a5"),
    "warning": ("#a16207", "#fcd34d"),
    "info": ("#1d4ed8", "#93c5fd"),
    None: ("#15803d", "#86efac"),
    "accent": ("#0f766e", "#2dd4bf"),
}
_ROLES = {
    "Window": ("#f3f4f6", "#23262b"),
    "Base": ("#ffffff", "#191b1f"),
    "AlternateBase": ("#f6f7f9", "#202328"),
    "Button": ("#f3f4f6", "#33373e"),
    "Mid": ("#d1d5db", "#454a53"),
    "PlaceholderText": ("#6b7280", "#9ca3af"),
    "Highlight": ("#0f766e", "#0f766e"),
    "Accent": ("#0f766e", "#2dd4bf"),
    "HighlightedText": ("#ffffff", "#ffffff"),
    "ToolTipBase": ("#ffffff", "#33373e"),
    **dict.fromkeys(("WindowText", "Text", "ButtonText", "ToolTipText"), ("#111827", "#e5e7eb")),
}


def apply_theme(theme: str) -> None:
    """By palette, since Qt's own colour schemes work on some desktops only."""
    system_is_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    dark = theme == "dark" or (theme == "system" and system_is_dark)
    palette = QPalette(QColor(_ROLES["Button"][dark]), QColor(_ROLES["Window"][dark]))
    for role, colours in _ROLES.items():
        palette.setColor(getattr(QPalette.ColorRole, role), QColor(colours[dark]))
    for role in ("WindowText", "Text", "ButtonText"):
        palette.setColor(QPalette.ColorGroup.Disabled, getattr(QPalette.ColorRole, role), QColor("#8b919b"))
    QGuiApplication.setPalette(palette)
    if dark:  # Fusion outlines a check box in a darker shade of this colour, which hid an unchecked one
        palette.setColor(QPalette.ColorRole.Window, palette.placeholderText().color())
        QApplication.setPalette(palette, "QCheckBox")  # type: ignore[arg-type, unused-ignore]  # stub says bytes


def tone(name: str | None) -> QColor:
    return QColor(_TONES[name][QGuiApplication.palette().window().color().lightness() < 128])


class Mark(QLabel):
    """A severity, as a shape as well as a colour."""

    def __init__(self, severity: Severity | None, scale: float) -> None:
        super().__init__()
        self.setFont(label(scale=scale).font())
        self.setAlignment(Qt.AlignmentFlag.AlignHCenter | Qt.AlignmentFlag.AlignTop)
        self.setFixedWidth(round(self.fontMetrics().height() * 1.2))
        self.set_severity(severity)
        QGuiApplication.instance().paletteChanged.connect(self._recolour)  # type: ignore[union-attr]

    def set_severity(self, severity: Severity | None) -> None:
        self.severity = severity
        self.setText(MARKS[severity])
        self.setAccessibleName(severity or "healthy")
        self._recolour()

    def _recolour(self) -> None:
        self.setStyleSheet(f"color: {tone(self.severity).name()}")
