"""Hands the child what it needs in order to run a model: the weights as plain arrays, and the input."""

import math
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..base.findings import BadRequest
from ..base.progress import report
from ..base.wording import in_bytes
from ..core.blobs import Blob
from ..core.tensor import Tensor

ALIGNMENT = 64
LARGEST_INPUT = 1 << 26  # This counts values.
LARGEST_INPUT_FILE = 10**9
_SPARE_MEMORY = 1 << 30  # The framework itself and the activations need this much.


def parse_input(text: str | None) -> dict[str, Any] | None:
    """Reads the user's input, which is a shape such as 2x6 or the path of an .npz file."""
    if not text:
        return None
    if re.fullmatch(r"\s*\d{1,9}(\s*[x×X,]\s*\d{1,9}){0,7}\s*", text):
        shape = [int(size) for size in re.findall(r"\d+", text)]
        if not 0 < math.prod(shape) <= LARGEST_INPUT:
            raise BadRequest.of("bad-request", f"An input must have from 1 to {LARGEST_INPUT:,} values")
        return {"shape": shape}
    try:
        with zipfile.ZipFile(text) as archive:
            members = archive.infolist()
    except (OSError, ValueError, zipfile.BadZipFile):
        members = []
    if not members or not all(member.filename.endswith(".npy") for member in members):
        advice = "Give a shape such as 1x3x224x224, or a file saved with numpy.savez."
        raise BadRequest.of("bad-request", f"{text} is neither a shape nor an .npz file", advice)
    if sum(member.file_size for member in members) > LARGEST_INPUT_FILE:
        title = f"{Path(text).name} holds more than {in_bytes(LARGEST_INPUT_FILE)}"
        raise BadRequest.of("bad-request", title, "A few samples are enough.")
    return {"file": str(Path(text).absolute())}


def memory_shortfall(parameters: int) -> str | None:
    """Returns the reason why models with this many parameters in all cannot be run, or None if they can."""
    import psutil

    needed = int(parameters * 4 * 1.3) + _SPARE_MEMORY
    free = psutil.virtual_memory().available
    return f"it needs about {in_bytes(needed)} of memory, and {in_bytes(free)} is free" if needed > free else None


def write_arrays(tensors: Mapping[str, Tensor], path: Path) -> dict[str, Any]:
    """Writes the values one after another, and gives the index that the child's `read_arrays` takes."""
    usable = {key: tensor for key, tensor in tensors.items() if tensor.dtype.in_numpy and tensor.count}
    total = sum(tensor.data.size for tensor in usable.values())
    offsets: dict[tuple[Blob, tuple[int, ...]], int] = {}
    index = []
    with path.open("wb") as file:
        for key, tensor in usable.items():
            identity = tensor.data, tensor.shape
            if identity not in offsets:
                file.write(bytes(-file.tell() % ALIGNMENT))
                offsets[identity] = file.tell()
                for chunk in tensor.data.chunks(tensor.dtype.size):
                    file.write(chunk)
                    report("Preparing the weights for a run", file.tell(), total)
            index.append([key, tensor.dtype.numpy.str, tensor.shape, offsets[identity]])
    return {"file": str(path), "tensors": index}
