"""Completes the finding of a cast with the figures that the export measured as it wrote the values."""

from dataclasses import replace

from ...base.findings import Finding
from ...checks.values.cast import measured_cast
from ...core.dtypes import DTYPES
from ...edits.rounding import Rounded
from ..fixing.fixes import Repair


def with_measured_cast(result: Repair) -> Repair:
    """Returns the repair with a finding that states the cast's error, or that names every tensor that overflows."""
    dtype = result.diagnosis.options.dtype
    pending = next((finding for finding in result.applied if finding.code == "cast"), None)
    if not dtype or not pending:
        return result
    keys = set(pending.keys)
    blobs = [tensor.data for tensor in result.fixed.tensors.values()]
    casts = [blob for blob in blobs if isinstance(blob, Rounded) and blob.key in keys]
    if not casts:  # A later edit has rearranged the values, so they cannot be told apart.
        return result
    measured = measured_cast(casts, DTYPES[dtype])

    def updated(finding: Finding) -> Finding:
        return measured if finding.code == "cast" else finding

    others = replace(result.diagnosis, findings=())
    diagnosis = others.with_findings(map(updated, result.diagnosis.findings))
    return replace(result, diagnosis=diagnosis, applied=[updated(finding) for finding in result.applied])
