"""Statistics as a spreadsheet."""

import csv
import io
from collections.abc import Mapping

from ..base.wording import shape_text
from ..core.tensor import Tensor
from .summary import FIGURES as FIGURES
from .summary import Summary


def as_csv(tensors: Mapping[str, Tensor], summaries: Mapping[str, Summary]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["name", "dtype", "shape", *FIGURES])
    for name, tensor in tensors.items():
        figures = [getattr(summaries.get(name), figure, None) for figure in FIGURES]
        writer.writerow([_as_text(name), tensor.dtype.name, shape_text(tensor.shape), *figures])
    return text.getvalue().encode("utf-8-sig", "backslashreplace")  # Excel needs the BOM to read UTF-8


def _as_text(cell: str) -> str:
    """Keeps a cell as text, since a spreadsheet would run one that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r", "\n")) else cell
