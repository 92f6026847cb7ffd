"""Draws file names so that the parts in which they differ stay in view, however narrow the column is."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QFont, QFontMetrics, QPainter

from ....engine.base.wording import printable
from ....engine.core.names import numberless
from ...common.theme import tone

_WORD = re.compile(r"[^\W_]+(?:\.\d+)?|.", re.S)


class Stretch(NamedTuple):
    text: str
    differs: bool


def split_names(names: Iterable[str]) -> dict[str, list[Stretch]]:
    """Splits each name into the words that tell it from its look-alikes, and the stretches that they all share."""
    families: dict[str, dict[str, list[str]]] = {}
    for name in names:
        words = _WORD.findall(printable(name))
        families.setdefault(numberless("\0".join(words)), {})[name] = words
    split = {}
    for family in families.values():
        differing = [len(set(column)) > 1 for column in zip(*family.values(), strict=True)]
        for name, words in family.items():
            stretches: list[Stretch] = []
            for word, differs in zip(words, differing, strict=True):
                joined = stretches.pop().text if stretches and stretches[-1].differs == differs else ""
                stretches.append(Stretch(joined + word, differs))
            split[name] = stretches
    return split


def fitted(stretches: list[Stretch], width: int, font: QFont) -> list[Stretch]:
    """Shortens the shared stretches, the longest first, and the others only if that is not enough."""
    shown = list(stretches)
    metrics = {differs: QFontMetrics(_font(font, bold=differs)) for differs in (False, True)}
    for place in sorted(range(len(shown)), key=lambda place: (shown[place].differs, -len(shown[place].text))):
        widths = [metrics[differs].horizontalAdvance(text) for text, differs in shown]
        if sum(widths) <= width:
            break
        text, differs = shown[place]
        room = widths[place] - (sum(widths) - width)
        shown[place] = Stretch(metrics[differs].elidedText(text, Qt.TextElideMode.ElideMiddle, room) or "…", differs)
    return shown


def paint_name(painter: QPainter, area: QRect, stretches: list[Stretch]) -> None:
    font = QFont(painter.font())
    has_look_alikes = any(stretch.differs for stretch in stretches)
    for text, differs in fitted(stretches, area.width(), font):
        painter.setFont(_font(font, bold=differs))
        painter.setPen(tone("muted" if has_look_alikes and not differs else "text"))
        painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, text)
        area = area.adjusted(painter.fontMetrics().horizontalAdvance(text), 0, 0, 0)


def _font(font: QFont, *, bold: bool) -> QFont:
    made = QFont(font)
    made.setBold(bold)
    return made
