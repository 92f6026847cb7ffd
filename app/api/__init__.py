"""Holds the Python API, whose names `checkpoint_doctor` exports."""

from .inspecting import Diff as Diff
from .inspecting import TrainingRun as TrainingRun
from .inspecting import diff as diff
from .inspecting import overview as overview
from .inspecting import training_runs as training_runs
from .inspecting import values as values
from .repairing import diagnose as diagnose
from .repairing import load_into as load_into
from .repairing import repair as repair
from .results import CheckpointError as CheckpointError
from .results import Finding as Finding
from .results import Report as Report
from .running import Evaluation as Evaluation
from .running import Run as Run
from .running import evaluate as evaluate
from .running import run as run
from .running import settle as settle
