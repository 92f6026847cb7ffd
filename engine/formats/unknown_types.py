"""Reports element types that are newer than this release. The file is sound, but those bytes are not decoded."""

from ..base.findings import Refusal
from ..base.wording import short_list
from ..core.blobs import Absent
from ..core.checkpoint import Checkpoint
from ..core.dtypes import packed_type
from ..core.shape import Shape
from ..core.tensor import Tensor, byte_count
from .damage import lost_names, with_loss

CODE = "unknown-dtype"
ADVICE = "Nothing shows that the file is damaged. Cast them to a common type with the library that saved it."


def of_unknown_type(name: str, shape: Shape) -> Tensor:
    dtype = packed_type(f"unknown ({name[:60]})")
    return Tensor(dtype, shape, Absent(byte_count(dtype, shape), CODE))


def unknown_dtype(name: str) -> Refusal:
    """Returns the refusal for a format in which nothing after such a tensor can be found."""
    return Refusal.of(CODE, f"Some tensors are of a type that is not known here: {name[:60]}", ADVICE)


def with_unknown_types(checkpoint: Checkpoint) -> Checkpoint:
    names = lost_names(checkpoint, CODE)
    if not names:
        return checkpoint
    kinds = sorted({checkpoint.tensors[name].dtype.name.removeprefix("unknown (")[:-1] for name in names})
    title = f"Some tensors are of a type that is not known here: {short_list(kinds)}"
    return with_loss(checkpoint, CODE, title, advice=ADVICE)
