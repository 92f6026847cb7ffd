"""Offers the way on after an error, so that no error ends in a Close button alone."""

from collections.abc import Callable
from functools import partial

from PySide6.QtGui import QGuiApplication

from ....engine.base.findings import Finding, Topic
from ....widgets.common.controls import Action
from ..state.workspace import Workspace
from .export_actions import ExportActions
from .target_actions import TargetActions

_UNREADABLE = (Topic.NO_CHECKPOINT, Topic.UNREAD, Topic.CUT, Topic.PACKING, Topic.PIECE)


class RecoveryActions:
    def __init__(
        self, workspace: Workspace, targets: TargetActions, exports: ExportActions, open_files: Callable[[], object]
    ) -> None:
        self.workspace = workspace
        self.targets = targets
        self.exports = exports
        self.open_files = open_files

    def actions_for(self, finding: Finding) -> list[Action]:
        """Returns the ways on from a refused job, with the likeliest first."""
        copy = Action("Copy the message", partial(QGuiApplication.clipboard().setText, finding.summary))
        return [*self._remedies(finding), copy]

    def _remedies(self, finding: Finding) -> list[Action]:
        document = self.workspace.current
        other_file = Action("Open another file…", self.open_files)
        other_model = Action("Choose another model…", self.targets.pick)
        environment = Action("Choose the Python environment…", self.targets.pick_interpreter)
        if finding.topic is Topic.ENVIRONMENT:
            return [environment]
        if finding.open_instead:
            return [Action("Open the folder", partial(self.workspace.open, [finding.open_instead]))]
        if not document or not document.is_readable or finding.topic in _UNREADABLE:
            return [other_file]
        if document.is_stale:
            return [Action("Reload the file", document.load)]
        if finding.doubts_target or finding.code in ("bad-target", "run-failed"):
            return [other_model, environment]
        if finding.code in ("cannot-write", "proof-failed", "load-failed"):
            return [Action("Change the export…", self.exports.export), environment]
        return [Action("Show the diagnosis", partial(self.workspace.visit, document)), other_file]
