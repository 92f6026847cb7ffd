"""Defines the heatmap's colours, and draws the bar that says what they stand for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QColor, QLinearGradient, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from ...common.theme import tone

NON_FINITE = (255, 0, 255)  # This magenta is in neither half of the scale.
OUTLIER = (255, 214, 0)
_SCALE = np.array([(33, 72, 172), (136, 177, 226), (247, 247, 247), (244, 155, 125), (168, 20, 38)])
_TABLE = np.stack([np.interp(np.arange(255), np.linspace(0, 254, 5), part) for part in _SCALE.T], 1).astype(np.uint8)


def coloured(cells: NDArray[Any], limit: float) -> NDArray[Any]:
    """Returns each cell's colour, from blue at -limit through white to red at limit."""
    finite = np.isfinite(cells)
    shade = np.clip(np.where(finite, cells, 0), -limit, limit) / limit * 127 + 127
    colours: NDArray[Any] = _TABLE[shade.astype(np.uint8)]
    colours[~finite] = NON_FINITE
    return colours


class ColourBar(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.limit = 0.0
        self.setAccessibleName("Colour bar")
        self.setFixedWidth(22 + self.fontMetrics().horizontalAdvance("−0.00088"))

    def set_limit(self, limit: float) -> None:
        self.limit = limit
        self.setAccessibleDescription(f"Blue is {-limit:.3g} or less, white is 0, and red is {limit:.3g} or more.")
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self.limit:
            return
        line = self.fontMetrics().height()
        bar = QRect(2, line // 2, 14, self.height() - line * 2)
        gradient = QLinearGradient(bar.bottomLeft(), bar.topLeft())
        for number, colour in enumerate(_SCALE.tolist()):
            gradient.setColorAt(number / 4, QColor(*colour))
        with QPainter(self) as painter:
            painter.setPen(tone("outline"))
            painter.setBrush(gradient)
            painter.drawRect(bar)
            painter.setPen(tone("muted"))
            for number, share in enumerate((1, 0.5, 0, -0.5, -1)):
                top = bar.top() + bar.height() * number // 4 - line // 2
                area = QRect(bar.right() + 6, top, self.width(), line)
                painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, f"{share * self.limit:.3g}")
