"""Reads all of a checkpoint's values once, on several threads, and shows them to an inspection."""

from ..base.progress import cancellable, report
from ..base.threads import in_threads
from ..core.batches import BATCH, SMALL_BYTES, read_all
from ..core.checkpoint import Checkpoint
from ..core.tensor import Tensor
from .inspection import ValueInspection
from .reads import read_ranges


def read_through(checkpoint: Checkpoint, inspection: ValueInspection) -> None:
    tensors = [tensor for tensor in cancellable(checkpoint.tensors.values()) if not tensor.is_absent]
    large = {tensor.data: tensor for tensor in tensors if tensor.data.size >= SMALL_BYTES}
    small = [tensor for tensor in tensors if 0 < tensor.data.size < SMALL_BYTES]

    def read_large(tensor: Tensor) -> int:
        for offset, length in read_ranges(tensor, 0, tensor.data.size):
            inspection.look_at(tensor, tensor.data.read(offset, length))
        return tensor.data.size

    for start in range(0, len(small), BATCH):  # Threads would only fight over the GIL for these.
        batch = small[start : start + BATCH]
        inspection.look_at_all(batch, read_all([tensor.data for tensor in batch]))
    total = sum(data.size for data in large)
    done = 0
    if large:
        report("Checking values", done, total)
    for size in in_threads(read_large, large.values()):
        done += size
        report("Checking values", done, total)
