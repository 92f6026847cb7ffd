"""Defines the colours of the light and the dark theme, and passes them to Qt."""

from importlib import resources
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QGuiApplication, QPalette
from PySide6.QtWidgets import QApplication

from .style_sheet import STYLE_SHEET

THEMES = ("system", "light", "dark")
_COLOURS = {  # The first colour of each pair is for the light theme, and the second for the dark one.
    "page": ("#f5f6f8", "#18191d"),
    "side": ("#eceef2", "#1e2126"),
    "surface": ("#ffffff", "#23262d"),
    "hover": ("#e4e8ed", "#30343d"),
    "line": ("#dfe2e7", "#343943"),
    "outline": ("#c9ced6", "#4a505c"),
    "text": ("#111827", "#e8eaee"),
    "muted": ("#566173", "#a0a8b5"),
    "faint": ("#9aa2ae", "#6b7380"),
    "fill": ("#0f766e", "#0f766e"),
    "fill_hover": ("#0c625b", "#12877e"),
    "focus_ring": ("#06312e", "#99f6e4"),
    "accent": ("#0f766e", "#2dd4bf"),
    "error": ("#b91c1c", "#fca5a5"),
    "warning": ("#935806", "#fcd34d"),
    "info": ("#1d4ed8", "#93c5fd"),
    "good": ("#15753a", "#86efac"),
    "accent_soft": ("#7cc4bb", "#1f8a7f"),
    "error_soft": ("#e59898", "#b45f63"),
    "neutral": ("#b9bfca", "#5b6270"),
    "accent_tint": ("#dcefec", "#173b39"),
    "error_tint": ("#fde5e5", "#4a2326"),
    "warning_tint": ("#fdf1d3", "#413516"),
    "info_tint": ("#e0eafd", "#1f3152"),
    "good_tint": ("#dcf5e3", "#1b3d29"),
    "muted_tint": ("#eceef2", "#30343d"),
}
_Role = QPalette.ColorRole
_ROLES = {
    "page": (_Role.Window,),
    "surface": (_Role.Base, _Role.AlternateBase, _Role.Button, _Role.ToolTipBase),
    "line": (_Role.Mid,),
    "muted": (_Role.PlaceholderText,),
    "accent_tint": (_Role.Highlight,),
    "accent": (_Role.Accent, _Role.Link),
    "text": (_Role.WindowText, _Role.Text, _Role.ButtonText, _Role.ToolTipText, _Role.HighlightedText),
}


def apply_theme(theme: str) -> None:
    """Sets a palette and a style sheet, because Qt's own colour schemes work on some desktops only."""
    system_is_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    dark = theme == "dark" or (theme == "system" and system_is_dark)
    colours = {name: pair[dark] for name, pair in _COLOURS.items()}
    palette = QPalette(QColor(colours["surface"]), QColor(colours["page"]))
    for name, roles in _ROLES.items():
        for role in roles:
            palette.setColor(role, QColor(colours[name]))
    for role in (_Role.WindowText, _Role.Text, _Role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, role, QColor(colours["faint"]))
    images = Path(str(resources.files("checkpoint_doctor.resources"))).as_posix()
    sheet = STYLE_SHEET.substitute(colours, images=images)
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    if application.styleSheet() != sheet:
        application.setStyleSheet("")  # Qt takes four times as long to go from one sheet straight to another.
        application.setPalette(palette)
        application.setStyleSheet(sheet)


def tone(name: str | None) -> QColor:
    """Returns a colour of the present theme. None stands for no severity, and gives green."""
    dark = QGuiApplication.palette().window().color().lightness() < 128
    return QColor(_COLOURS[name or "good"][dark])


def tint(name: str | None) -> QColor:
    """Returns the pale ground that goes behind text of this colour."""
    return tone(f"{name or 'good'}_tint")
