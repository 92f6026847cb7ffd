"""Lets the keyboard sort a table, since it cannot reach the table's headings."""

from collections.abc import Mapping

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QComboBox, QHeaderView

ASCENDING = Qt.SortOrder.AscendingOrder
DESCENDING = Qt.SortOrder.DescendingOrder


class SortBox(QComboBox):
    """A list of sort orders that is kept in step with a header's sort indicator."""

    def __init__(self, header: QHeaderView, unsorted: str) -> None:
        super().__init__()
        self.header = header
        self.unsorted = unsorted
        self.orders: dict[str, tuple[int, Qt.SortOrder]] = {}
        self.setAccessibleName("Sort by")
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(12)
        header.setSectionsClickable(True)
        header.setSortIndicatorShown(True)
        header.setSortIndicatorClearable(True)
        header.setSortIndicator(-1, ASCENDING)
        header.sortIndicatorChanged.connect(self._follow_header)
        self.currentIndexChanged.connect(self._sort)

    def set_columns(self, orders: Mapping[str, Qt.SortOrder]) -> None:
        """Takes each column's title, with the order that is usually wanted for it."""
        self.orders = {self.unsorted: (-1, ASCENDING)}
        for column, (title, order) in enumerate(orders.items()):
            self.orders[f"Sort by {title}"] = column, order
        with QSignalBlocker(self):
            self.clear()
            self.addItems(list(self.orders))
        self._follow_header()

    def _sort(self) -> None:
        self.header.setSortIndicator(*self.orders[self.currentText()])

    def _follow_header(self) -> None:
        with QSignalBlocker(self):
            self.setCurrentIndex(self.header.sortIndicatorSection() + 1)
