"""Lists the pages in the order of the sidebar. A new page takes one file in this folder and one line here."""

from .all_files import AllFilesPage
from .details import DetailsPage
from .diagnosis import DiagnosisPage
from .keys import KeysPage
from .last_export import LastExportPage
from .overview import OverviewPage
from .page import Page
from .parts import PartsPage
from .tensors import TensorsPage
from .trial_run import TrialRunPage

PAGES: tuple[type[Page], ...] = (
    OverviewPage,
    DiagnosisPage,
    KeysPage,
    TensorsPage,
    TrialRunPage,
    DetailsPage,
    PartsPage,
    LastExportPage,
    AllFilesPage,
)
