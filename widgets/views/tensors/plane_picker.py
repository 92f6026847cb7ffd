"""Chooses which plane of a tensor with three axes or more is shown."""

from collections.abc import Sequence

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QComboBox, QGridLayout, QSpinBox, QWidget

from ....engine.core.shape import Shape
from ...common.controls import named

PER_LINE = 2


class PlanePicker(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.shape: Shape = ()
        self.axes = (0, 1)  # The first axis gives the rows, and the second the columns.
        self.boxes = [named(QComboBox(), "Axis for rows"), named(QComboBox(), "Axis for columns")]
        self.indices: list[QSpinBox] = []
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        for place, box in enumerate(self.boxes):
            box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
            box.currentIndexChanged.connect(self._choose_axes)
            self._grid.addWidget(box, 0, place)

    @property
    def index(self) -> list[int]:
        return [spin.value() for spin in self.indices[: len(self.shape)]]

    def set_shape(self, shape: Shape) -> None:
        """Takes a new tensor's shape, and starts on the plane of its two longest axes."""
        self.shape = shape
        self.axes = (0, 1)
        self.setVisible(len(shape) > 2)
        while len(self.indices) < len(shape):
            self._add_index()
        for spin, size in zip(self.indices, shape, strict=False):
            with QSignalBlocker(spin):
                spin.setRange(0, min(size, 2**31) - 1)
                spin.setValue(0)
        if len(shape) > 2:
            first, second = sorted(range(len(shape)), key=lambda axis: -shape[axis])[:2]
            self.axes = min(first, second), max(first, second)
            for box, title in zip(self.boxes, ("Rows", "Columns"), strict=True):
                with QSignalBlocker(box):
                    box.clear()
                    box.addItems([f"{title}: axis {axis}" for axis in range(len(shape))])
            self._arrange()

    def move_to(self, position: Sequence[int]) -> tuple[int, int]:
        """Picks, without a signal, the plane that holds this value, and gives its row and column there."""
        if len(position) < 2:
            return 0, position[0] if position else 0
        for spin, index in zip(self.indices, position, strict=False):
            with QSignalBlocker(spin):
                spin.setValue(min(index, spin.maximum()))
        return position[self.axes[0]], position[self.axes[1]]

    def position_of(self, row: int, column: int) -> list[int]:
        """Returns the index in the tensor of a cell of the plane."""
        if len(self.shape) < 2:
            return [column] if self.shape else []
        position = self.index
        position[self.axes[0]] = row
        position[self.axes[1]] = column
        return position

    def _add_index(self) -> None:
        axis = len(self.indices)
        spin = named(QSpinBox(self, prefix=f"Axis {axis}: "), f"Index on axis {axis}")
        spin.hide()
        spin.valueChanged.connect(self.changed)
        self.setTabOrder([*self.boxes, *self.indices][-1], spin)
        self.indices.append(spin)

    def _choose_axes(self) -> None:
        rows, columns = (box.currentIndex() for box in self.boxes)
        self.axes = self.axes[::-1] if rows == columns else (rows, columns)
        self._arrange()
        self.changed.emit()

    def _arrange(self) -> None:
        for box, axis in zip(self.boxes, self.axes, strict=True):
            with QSignalBlocker(box):
                box.setCurrentIndex(axis)
        place = len(self.boxes)
        for axis, spin in enumerate(self.indices):
            self._grid.removeWidget(spin)
            is_held = axis < len(self.shape) and axis not in self.axes
            spin.setVisible(is_held)
            if is_held:
                self._grid.addWidget(spin, *divmod(place, PER_LINE))
                place += 1
