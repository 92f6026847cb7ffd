"""Draws line icons in the theme's colours at any scale. Their paths lie on a grid of 24."""

from functools import cache

from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QIcon, QPainter, QPixmap
from PySide6.QtSvg import QSvgRenderer

from .theme import tone

_RING = "M12 3a9 9 0 1 0 0 18a9 9 0 1 0 0-18z"
_SHEET = "M6 3h8l5 5v13H6zM14 3v5h5"
_PATHS = {
    "error": f"{_RING}M9 9l6 6M15 9l-6 6",
    "warning": "M12 3.5L21.5 20h-19zM12 10v4M12 17v.1",
    "info": f"{_RING}M12 11v5.5M12 7.7v.1",
    "good": f"{_RING}M8 12.3l2.8 2.8L16.2 9.5",
    "pending": "M4 20l1-4.5L16.5 4 20 7.5 8.5 19zM14 6.5l3.5 3.5",
    "salvaged": "M6 11V3h8l5 5v4l-3-2-3.5 3L9 10.5zM6 16l3-.5 3.5 2.5 3.5-3 3 2v4H6z",
    "unproved": f"{_RING}M9.5 9.5a2.5 2.5 0 1 1 3.6 2.3c-.8.4-1.1.9-1.1 1.7M12 16.6v.1",
    "unchecked": "M9.7 3.3a9 9 0 0 1 4.6 0M18.4 5.6a9 9 0 0 1 2.3 4.1M20.7 14.3a9 9 0 0 1-2.3 4.1"
    "M14.3 20.7a9 9 0 0 1-4.6 0M5.6 18.4a9 9 0 0 1-2.3-4.1M3.3 9.7a9 9 0 0 1 2.3-4.1",
    "check": "M5 12.5l4.5 4.5L19 7",
    "close": "M7 7l10 10M17 7L7 17",
    "down": "M7 10l5 5 5-5",
    "undo": "M8 5L4 9l4 4M4 9h10a5.5 5.5 0 0 1 0 11H9",
    "redo": "M16 5l4 4-4 4M20 9H10a5.5 5.5 0 0 0 0 11h5",
    "file": _SHEET,
    "files": "M8 3h7l5 5v10H8zM15 3v5h5M4.5 7v14.5H16",
    "drop": f"{_SHEET}M12.5 11.5v6M10 15l2.5 2.5L15 15",
    "folder": "M3 5h6l2 3h10v11H3z",
    "export": "M12 14V3M8.5 6.5L12 3l3.5 3.5M8 10H5v11h14V10h-3",
    "copy": "M4 8h12v12H4zM8 8V4h12v12h-4",
    "paste": "M9 3h6v4H9zM9 5H5v16h14V5h-4M9 12h6M9 16h6",
    "merge": "M6 3v18M6 7c0 5 4 6 13 6M16 10l3 3-3 3",
    "curve": "M4 4v16h16M4 16l5-6 4 4 7-7",
    "diagnosis": "M9 3.5h6V9h5.5v6H15v5.5H9V15H3.5V9H9z",
    "keys": "M20 8H4M7.5 4.5L4 8l3.5 3.5M4 16h16M16.5 12.5L20 16l-3.5 3.5",
    "tensors": "M3 20h18M5 20v-7h4.5v7M9.5 20V9H14v11M14 20V4h4.5v16",
    "run": f"{_RING}M10 8.5v7l5.5-3.5z",
    "overview": "M4 4h16v16H4zM4 10h16M11 10v10",
    "model": "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
    "compare": "M4 5h6v14H4zM14 5h6v14h-6zM14 9.7h6M14 14.3h6",
    "code": "M9 7l-5 5 5 5M15 7l5 5-5 5",
    "settings": "M4 8h16M4 16h16M15 5v6M9 13v6",
    "right": "M10 7l5 5-5 5",
    "arrow": "M4 12h16M15 7l5 5-5 5",
    "star": "M12 3.5l2.6 5.6 6 .7-4.5 4.1 1.2 6L12 17l-5.3 2.9 1.2-6-4.5-4.1 6-.7z",
    "parts": "M4 4h6.5v6.5H4zM13.5 4H20v6.5h-6.5zM4 13.5h6.5V20H4zM13.5 13.5H20V20h-6.5z",
}


@cache
def _svg(name: str, colour: str) -> bytes:
    stroke = f'stroke="{colour}" stroke-width="1.7" stroke-linecap="round" stroke-linejoin="round"'
    path = f'<path d="{_PATHS[name]}" fill="none" {stroke}/>'
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24">{path}</svg>'.encode()


def paint_icon(painter: QPainter, area: QRectF, name: str, colour: str) -> None:
    QSvgRenderer(_svg(name, tone(colour).name())).render(painter, area)


def icon(name: str, colour: str = "muted") -> QIcon:
    """Returns an icon in the present theme's colours. It does not follow a later change of theme."""
    return _icon(name, colour, tone("page").name())


@cache
def _icon(name: str, colour: str, _theme: str) -> QIcon:
    made = QIcon()
    modes = {QIcon.Mode.Normal: colour, QIcon.Mode.Selected: "accent", QIcon.Mode.Disabled: "outline"}
    for mode, shade in modes.items():
        for side in (18, 36):
            pixmap = QPixmap(QSize(side, side))
            pixmap.fill(Qt.GlobalColor.transparent)
            with QPainter(pixmap) as painter:
                paint_icon(painter, QRectF(pixmap.rect()), name, shade)
            made.addPixmap(pixmap, mode)
    return made
