"""checkpoint-doctor inspect"""

import hashlib
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

from ....engine.base.findings import Finding
from ....engine.base.paths import extended
from ....engine.base.progress import report
from ....engine.base.wording import printable, shape_text
from ....engine.checks.report import facts
from ....engine.checks.values.damaged_values import broken_checksums
from ....engine.core.checkpoint import Checkpoint
from ....engine.core.tensor import Tensor
from ....engine.formats.opening import open_checkpoint
from ....engine.tasks.overview.overview import Overview, overview_of
from .. import text
from ..replies import Reply


def replies(arguments: Namespace) -> Iterator[Reply]:
    checkpoint = open_checkpoint(extended(arguments.paths[0]))
    rows: list[dict[str, Any]] = []
    for name, tensor in checkpoint.tensors.items():
        row = {"name": name, "dtype": tensor.dtype.name, "shape": tensor.shape, "device": tensor.device}
        rows.append(row | {"lost": tensor.is_absent})
        if arguments.hash:
            report("Hashing", len(rows), len(checkpoint.tensors))
            rows[-1]["sha256"] = _sha256(tensor)
    overview = overview_of(checkpoint)
    damage = list(broken_checksums(checkpoint)) if arguments.hash else []
    data = {
        "format": checkpoint.format,
        "overview": overview.to_json(),
        "tensors": rows,
        "modules": [module.to_json() for module in checkpoint.modules],
        "findings": [finding.to_json() for finding in (*checkpoint.findings, *damage)],
    }
    yield Reply(data, partial(_lines, checkpoint, overview, rows, damage, hashed=arguments.hash), int(bool(damage)))


def _sha256(tensor: Tensor) -> str | None:
    if tensor.is_absent:
        return None
    digest = hashlib.sha256()
    for chunk in tensor.data.chunks():
        digest.update(chunk)
    return digest.hexdigest()


def _lines(
    checkpoint: Checkpoint, overview: Overview, rows: list[dict[str, Any]], damage: list[Finding], *, hashed: bool
) -> Iterator[str]:
    cells = []
    for row in rows:
        last = "lost" if row["lost"] else row.get("sha256", "")
        cells.append([row["name"], row["dtype"], shape_text(row["shape"]), row["device"], last])
    yield from text.table(["name", "dtype", "shape", "device", "sha256" if hashed else ""], cells)
    if checkpoint.modules:
        yield from text.table(["module", "settings"], ([m.name, m.signature] for m in checkpoint.modules))
    yield from map(printable, overview.lines())
    yield facts(checkpoint)
    yield from text.findings(damage)
