"""Measures every tensor of a checkpoint."""

from collections.abc import Iterator
from typing import Any

from ...base.findings import Finding
from ...base.frozen import frozen
from ...base.wording import figure, shape_text
from ...checks.values.damaged_values import broken_checksums
from ...core.checkpoint import Checkpoint
from ...core.tensor import Tensor
from ...stats.figures import figures_of
from ...stats.listing import Listing, list_weights
from ...stats.scan import summarise_all
from ...stats.summary import FIGURES, Summary
from ...stats.table import as_csv


@frozen()
class Statistics:
    """Tables show a weight in place of its pieces. The JSON lists the pieces too, as scripts know them by name."""

    checkpoint: Checkpoint
    listing: Listing
    summaries: dict[str, Summary]
    findings: list[Finding]  # These say that some figures are of damaged bytes.

    def to_json(self) -> dict[str, Any]:
        stored = self.checkpoint.tensors
        rows = []
        for name, tensor in self.listing.tensors.items():
            row = _row(name, tensor, self.summaries.get(name))
            if name in self.listing.groups:
                row["dtype"] = stored.get(name, tensor).dtype.name
                row["stored_as"] = self.listing.groups[name].scheme
            rows.append(row)
        pieces = {name: tensor for name, tensor in stored.items() if name not in self.listing.tensors}
        summaries = summarise_all(pieces)
        for name, tensor in pieces.items():
            rows.append(_row(name, tensor, summaries.get(name)) | {"part_of": self.listing.part_of[name]})
        return {"tensors": rows, "findings": [finding.to_json() for finding in self.findings]}

    @property
    def header(self) -> list[str]:
        return ["name", "shape", *FIGURES, "stored as" if self.listing.groups else ""]

    def cells(self) -> Iterator[list[str]]:
        for name, tensor in self.listing.tensors.items():
            summary = self.summaries.get(name)
            figures = [figure(getattr(summary, column, None)) for column in FIGURES]
            group = self.listing.groups.get(name)
            yield [name, shape_text(tensor.shape), *figures, group.scheme if group else ""]

    def as_csv(self) -> bytes:
        return as_csv(self.listing.tensors, self.summaries)


def measure(checkpoint: Checkpoint, *, with_histograms: bool = True) -> Statistics:
    """Measures every tensor. Without histograms and quantiles it is faster, and the result serves only for a table."""
    listing = list_weights(checkpoint)
    summaries = summarise_all(listing.tensors) if with_histograms else figures_of(listing.tensors)
    return Statistics(checkpoint, listing, summaries, list(broken_checksums(checkpoint)))


def _row(name: str, tensor: Tensor, summary: Summary | None) -> dict[str, Any]:
    row = {"name": name, "dtype": tensor.dtype.name, "shape": tensor.shape, "device": tensor.device}
    return row | (summary.to_json() if summary else dict.fromkeys(FIGURES))
