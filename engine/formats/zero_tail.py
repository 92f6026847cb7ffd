"""Recognises a download that stopped in a preallocated file, which has its full size and zeros up to its end.

Many sound files end in zeros too: a bias, LoRA's second factor, padding rows. Those zeros fill whole rows or tensors.
A download stops anywhere, so its zeros nearly always begin in the middle of a row.
"""

from dataclasses import replace

from ..base.findings import Finding, Fix, Topic
from ..base.progress import allow_cancel
from ..base.wording import in_bytes, short_list
from ..core.blobs import CHUNK, Absent, Blob, located
from ..core.checkpoint import Checkpoint
from ..core.names import leaf
from ..core.tensor import Tensor
from ..core.tree import map_tensors
from ..core.zeros import is_unexplained_zero_matrix, row_length, starts_inside_a_row
from ..edits.whole import Resolve
from .damage import FETCH_AGAIN, with_cut, with_finding

SHORTEST_TAIL = 256  # Fewer bytes of zeros than this prove nothing.
SPARSE_RUN = bytes(64)  # A tensor that has such a run elsewhere is sparse or padded, so its zeros mean nothing.
_ZERO_CHUNK = bytes(CHUNK)


def with_zero_tail(checkpoint: Checkpoint, file: Blob) -> Checkpoint:
    """Reports the tensors that lie in a tail of zeros in `file`. For most files, only the last bytes are read."""
    if file.size < SHORTEST_TAIL or any(file.peek(file.size - SHORTEST_TAIL, SHORTEST_TAIL)):
        return checkpoint
    whole, offset = located(file)
    start = offset + _start_of_zeros(file)
    end = offset + file.size
    reached: dict[str, Tensor] = {}  # These tensors lie in the zeros, wholly or in part.
    partial: dict[str, int] = {}  # These give the number of bytes that come before the zeros.
    for name, tensor in checkpoint.tensors.items():
        home, place = located(tensor.data)
        if home is whole and tensor.data.size and start < place + tensor.data.size <= end:
            reached[name] = tensor
            if place < start:
                partial[name] = start - place
    detail = f"Its last {in_bytes(end - start)} are all zeros, as a download that did not finish leaves them."
    if any(_breaks_off(reached[name], size) for name, size in partial.items() if "mask" not in leaf(name)):
        return _with_lost(checkpoint, set(reached.values()), detail)
    blank = [name for name, tensor in reached.items() if name not in partial and _should_be_trained(name, tensor)]
    # One layer of zeros may be a new head. It counts only if the zeros begin in the last rows of a matrix before it.
    has_lost_rows = any(_zero_bytes(reached[name], size) >= SHORTEST_TAIL for name, size in partial.items())
    if len(blank) > 1 or (blank and has_lost_rows):
        return with_finding(checkpoint, _blank_layers(blank, detail))
    return checkpoint


def _start_of_zeros(file: Blob) -> int:
    stop = file.size
    while stop:
        allow_cancel()
        start = max(stop - CHUNK, 0)
        chunk = file.read(start, stop - start)
        if chunk != _ZERO_CHUNK and (kept := len(chunk.rstrip(b"\0"))):
            return start + kept
        stop = start
    return 0


def _zero_bytes(tensor: Tensor, kept: int) -> int:
    return tensor.data.size - kept


def _breaks_off(tensor: Tensor, kept: int) -> bool:
    """Returns whether dense values stop in the middle of a row, after the first `kept` bytes of the tensor."""
    dtype = tensor.dtype
    if dtype.block > 1:  # A row of quantized zeros may end in some bytes that are zero.
        row_bytes = row_length(tensor) // dtype.block * dtype.size
        is_inside = bool(row_bytes) and -(-kept // dtype.size) * dtype.size % row_bytes > 0
    else:
        row_bytes = row_length(tensor) * dtype.size
        is_inside = starts_inside_a_row(tensor, -(-kept // dtype.size))
    if not is_inside or _zero_bytes(tensor, kept) < len(SPARSE_RUN):
        return False
    length = min(kept, max(4 * row_bytes, 4096), CHUNK)
    before = tensor.data.read(kept - length, length)
    # Integers with few distinct bytes are masks, counts or ids, which may stop anywhere.
    return SPARSE_RUN not in before and (dtype.kind in ("float", "packed") or len(set(before)) > 16)


def _should_be_trained(name: str, tensor: Tensor) -> bool:
    is_zero_convolution = len(tensor.shape) > 2 and set(tensor.shape[2:]) == {1}  # ControlNet starts these at zero.
    return leaf(name) == "running_var" or (is_unexplained_zero_matrix(name, tensor) and not is_zero_convolution)


def _with_lost(checkpoint: Checkpoint, lost: set[Tensor], detail: str) -> Checkpoint:
    def without_values(tensor: Tensor) -> Tensor:
        return replace(tensor, data=Absent(tensor.data.size), checksums=()) if tensor in lost else tensor

    tree = map_tensors(checkpoint.tree, without_values)
    left_behind = map_tensors(checkpoint.left_behind, without_values)
    return with_cut(replace(checkpoint, tree=tree, left_behind=left_behind), detail=detail)


def _blank_layers(names: list[str], detail: str) -> Finding:
    """Reports zeros that begin between two rows. The layers could have been saved so, and the user can say that."""
    return Finding(
        "zeroed-values",
        "error",
        "The file ends in layers that hold only zeros",
        f"{detail} This concerns {short_list(names)}. {FETCH_AGAIN}",
        tuple(names),
        Fix("Keep the zeros", (Resolve("zeroed-values"),), "review", "needs training", tuple(names)),
        topic=Topic.VALUES,
        is_caveat=True,
    )
