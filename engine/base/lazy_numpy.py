"""Imports NumPy at its first use, since the import would be a quarter of the time of a quick diagnosis.

The modules that opening and diagnosing import take it from here. The others import NumPy as usual.
"""

from typing import TYPE_CHECKING, Any

from .interrupts import uninterrupted

__all__ = ["Array", "np"]


class _LazyNumpy:
    """importlib's LazyLoader is not safe for threads in every Python that we support."""

    def __getattr__(self, name: str) -> Any:
        with uninterrupted():  # NumPy would turn an interrupted import into an error of its own
            import numpy

        value = getattr(numpy, name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    np = _LazyNumpy()
    Array = Any
