"""Measures only the figures that a table shows.

Counting the values for a histogram takes up to half of a full scan, and a table has no use for it.
"""

from collections import defaultdict
from collections.abc import Mapping

from ..base.progress import cancellable, report
from ..base.threads import in_threads
from ..core.kernels.floats import has_loops_for
from ..core.kernels.moments import Sums, finite_sums
from ..core.tensor import Tensor
from .reads import read_ranges
from .scan import PIECE, is_measurable, summarise_all
from .small import SMALL
from .summary import Summary
from .tally import Moments, join_moments


def figures_of(tensors: Mapping[str, Tensor]) -> dict[str, Summary]:
    """Sums the large tensors of ordinary floats. The others, such as those with NaN, get a full summary."""
    large = {
        name: tensor
        for name, tensor in cancellable(tensors.items())
        if tensor.count > SMALL and is_measurable(tensor) and has_loops_for(tensor.dtype)
    }
    summaries = _summed(large)
    return summaries | summarise_all({name: tensor for name, tensor in tensors.items() if name not in summaries})


def _summed(tensors: Mapping[str, Tensor]) -> dict[str, Summary]:
    pieces = [(name, start) for name, tensor in tensors.items() for start in range(0, tensor.data.size, PIECE)]
    results = in_threads(lambda piece: _sum_piece(tensors[piece[0]], piece[1]), pieces)
    chunks: defaultdict[str, list[Sums]] = defaultdict(list)
    unusual = set()
    for done, ((name, _), sums) in enumerate(zip(pieces, results, strict=True), 1):
        if sums is None:
            unusual.add(name)
        else:
            chunks[name] += sums
        report("Scanning values", done, len(pieces))
    return {name: _summary_of(sums) for name, sums in chunks.items() if name not in unusual}


def _sum_piece(tensor: Tensor, start: int) -> list[Sums] | None:
    stop = min(start + PIECE, tensor.data.size)
    chunks = []
    for offset, length in read_ranges(tensor, start, stop):
        sums = finite_sums(tensor.data.read(offset, length), tensor.dtype)
        if sums is None:
            return None
        chunks.append(sums)
    return chunks


def _summary_of(chunks: list[Sums]) -> Summary:
    summary = Summary(zeros=sum(chunk.zeros for chunk in chunks))
    join_moments(summary, [Moments.of(chunk) for chunk in chunks])
    return summary
