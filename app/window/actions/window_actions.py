"""Builds the actions that the pages and the menus share."""

from PySide6.QtWidgets import QWidget

from ..state.workspace import Workspace
from .edit_actions import EditActions
from .export_actions import ExportActions
from .file_actions import FileActions
from .fix_actions import FixActions
from .group_actions import GroupActions
from .intake_actions import IntakeActions
from .merge_actions import MergeActions
from .output_actions import OutputActions
from .recovery_actions import RecoveryActions
from .target_actions import TargetActions


class WindowActions:
    """Holds one of each shared action. An action that only one page needs is built by that page."""

    def __init__(self, window: QWidget, workspace: Workspace) -> None:
        self.files = FileActions(window, workspace)
        self.targets = TargetActions(window, workspace)
        self.exports = ExportActions(window, workspace, self.files.beside)
        self.outputs = OutputActions(window, workspace, self.targets)
        self.fixes = FixActions(window, workspace, self.targets, self.exports, self.outputs)
        self.merges = MergeActions(window, workspace)
        self.intake = IntakeActions(window, workspace, self.targets, self.exports)
        self.groups = GroupActions(window, workspace)
        self.recovery = RecoveryActions(workspace, self.targets, self.exports, self.fixes.other_file_wanted.emit)
        self.edits = EditActions(window, workspace)
