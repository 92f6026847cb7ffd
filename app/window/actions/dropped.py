"""Tells apart what was dropped on the window: checkpoints to open, code to search, and a config to judge by."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ....engine.targets.code.project import Project
from ....engine.targets.kinds.user_code import holds_code
from ....engine.tasks.checkpoint_paths import checkpoints_in

FEWEST_SAVES = 3  # A folder with fewer checkpoints is no training run.


class Dropped(NamedTuple):
    checkpoints: list[Path]
    code: Path | None = None
    config: Path | None = None


def sort_dropped(paths: Sequence[Path], *, has_checkpoint: bool) -> Dropped:
    """Sorts the paths by what they hold.

    It walks folders, so a worker calls it. `has_checkpoint` says that a checkpoint is open already.
    """
    config = next((path for path in paths if path.name == "config.json"), None)
    code = [path for path in paths if holds_code(path)]
    others = [path for path in paths if path not in code and path != config]
    if not code:
        return Dropped(others, config=config) if others or has_checkpoint else Dropped(list(paths))
    folder = code[0]
    if others or not folder.is_dir():
        return Dropped(others, folder)
    saves = [save for save in checkpoints_in(folder) if save != folder]
    project = Project(folder)
    if (saves or not has_checkpoint) and not _mentions_a_model(project):
        return Dropped(code)  # Its code is only a helper, such as the script that DeepSpeed saves with a checkpoint.
    if saves and (not has_checkpoint or _is_training_run(folder, project, saves)):
        return Dropped(code, folder)
    return Dropped([], folder)


def _mentions_a_model(project: Project) -> bool:
    return any(project.mentioning(sign) for sign in ("def forward(", "def construct(", "Sequential(", "nn.Module)"))


def _is_training_run(folder: Path, project: Project, saves: Sequence[Path]) -> bool:
    """Tells a run that keeps a copy of its script from a repository that ships its weights."""
    is_repository = (folder / ".git").exists() or any(folder.glob("[Rr][Ee][Aa][Dd][Mm][Ee]*"))
    return not is_repository and len(saves) >= FEWEST_SAVES and len(saves) > len(project.code_paths)
