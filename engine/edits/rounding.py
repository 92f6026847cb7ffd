"""Gives a float tensor another width. The values are cast, and the rounding is measured, as they are read."""

from dataclasses import replace

from ..base.findings import Refusal
from ..base.progress import allow_cancel
from ..core.blobs import Computed
from ..core.dtypes import DTYPES, DType
from ..core.kernels.floats import Rounding, cast
from ..core.tensor import Tensor

FLOATS = [name for name, dtype in DTYPES.items() if dtype.kind == "float" and name != "float8_e8m0fnu"]


def rounded(key: str, tensor: Tensor, dtype: DType) -> Tensor:
    """Returns the tensor in another float type. Reading it refuses a value that is too large for that type."""
    if tensor.dtype == dtype:
        return tensor
    return replace(tensor, dtype=dtype, data=Rounded(key, tensor, dtype))


class Rounded(Computed):
    def __init__(self, key: str, source: Tensor, dtype: DType) -> None:
        super().__init__(source.count * dtype.size, dtype.size, self._make, source.data.chunk_size)
        self.key = key
        self.source = source if source.dtype.kind == "float" else source.mapped(lambda v: v, DTYPES["float64"])
        self.dtype = dtype
        self._measured = 0, Rounding()  # This is how many values from the start are measured, and their rounding.

    def rounding(self) -> Rounding:
        """Returns what the cast does to the whole tensor. After an export has read it, this reads nothing again."""
        step = self.chunk_size // self.dtype.size
        while (start := self._measured[0]) < self.source.count:
            allow_cancel()
            self._cast(start, min(start + step, self.source.count))
        return self._measured[1]

    def _make(self, start: int, stop: int) -> bytes:
        data, rounding = self._cast(start, stop)
        if rounding.overflows:
            title = f"{self.key} holds values too large for {self.dtype.name}"
            raise Refusal.of("cast-overflow", title, keys=[self.key])
        return data

    def _cast(self, start: int, stop: int) -> tuple[bytes, Rounding]:
        size = self.source.dtype.size
        data, rounding = cast(self.source.data.read(start * size, (stop - start) * size), self.source.dtype, self.dtype)
        count, so_far = self._measured
        if start == count:
            self._measured = stop, so_far + rounding
        return data, rounding
