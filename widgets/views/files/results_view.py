"""Shows how a job on several files ended: a row for each file, and the details of the selected one."""

import math
from collections.abc import Sequence

from PySide6.QtWidgets import QWidget

from ....engine.base.frozen import frozen
from ....engine.core.names import natural_order
from ...common.cards import Section, check_line, stacked
from ...common.controls import STRETCH, Action, panel, refill, scrolling
from ...common.marks import State
from ...common.row_table import Column, RowTable

Line = tuple[State, str, str]  # A line has a mark, a sentence and an explanation.


@frozen(eq=False)
class ResultRow:
    cells: Sequence[str]
    lines: Sequence[Line] = ()


@frozen(eq=False)
class Results:
    title: str
    state: State
    headline: str
    detail: str
    columns: Sequence[str]
    rows: Sequence[ResultRow]
    actions: Sequence[Action]  # The first is the filled button.


class ResultsView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.table = RowTable("Results", id, "In order")
        self.details = scrolling("About the selected file")
        self.setLayout(stacked((self.table, 3), (Section("About the selected file", self.details), 2)))
        self.table.moved.connect(self._describe)

    def show_results(self, results: Results) -> None:
        columns = [_column(results, place) for place in range(len(results.columns))]
        self.table.show_rows(results.rows, columns)
        # The details open on a failure if that is the news, and otherwise on the first file that had none.
        is_failure = results.state == "error"
        telling = (row for row in results.rows if any(line[0] == "error" for line in row.lines) == is_failure)
        self.table.go_to(id(next(telling, results.rows[0])))

    def _describe(self) -> None:
        lines = self.table.current.lines if self.table.current else ()
        refill(self.details, panel(*(check_line(*line) for line in lines), STRETCH))


def _column(results: Results, place: int) -> Column:
    def text(row: ResultRow) -> str:
        return row.cells[place]

    longest = max(len(results.columns[place]) + 2, *(len(text(row)) for row in results.rows))
    width = 0 if place == len(results.columns) - 1 else min(longest + 1, 56)
    return Column(results.columns[place], text, lambda row: _sort_key(text(row)), width)


def _sort_key(text: str) -> tuple[float, str]:
    try:
        return float(text.removesuffix(" %").replace(",", "")), ""
    except ValueError:
        return -math.inf, natural_order(text)
