"""Shows what was checked of a file and what was not."""

from collections.abc import Sequence
from typing import NamedTuple

from ...common.cards import Section, Slot, check_line
from ...common.controls import STRETCH, Action
from ...common.marks import State


class Check(NamedTuple):
    state: State
    text: str
    action: Action | None = None


class ChecksCard(Section):
    def __init__(self) -> None:
        lines = Slot(spacing=8)
        super().__init__("What was checked", lines, STRETCH)
        self.lines = lines
        self.checks: Sequence[Check] = ()

    def show_checks(self, checks: Sequence[Check]) -> None:
        self.checks = checks
        self.lines.fill(*(check_line(check.state, check.text, action=check.action) for check in checks))
