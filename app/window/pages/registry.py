"""Lists the pages in the order of the sidebar. A new page takes one file in this folder and one line here."""

from .compare import ComparePage
from .details import DetailsPage
from .diagnosis import DiagnosisPage
from .keys import KeysPage
from .last_export import LastExportPage
from .model import ModelPage
from .overview import OverviewPage
from .page import Page
from .parts import PartsPage
from .results import ResultsPage
from .tensors import TensorsPage
from .training_run import TrainingRunPage
from .trial_run import TrialRunPage

PAGES: tuple[type[Page], ...] = (
    TrainingRunPage,
    OverviewPage,
    DiagnosisPage,
    ModelPage,
    KeysPage,
    TensorsPage,
    TrialRunPage,
    DetailsPage,
    PartsPage,
    ComparePage,
    LastExportPage,
    ResultsPage,
)
