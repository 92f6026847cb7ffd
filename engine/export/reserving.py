"""Sets a file's room aside on the disk before it is written, so that the writes do not wait for its syncs."""

import ctypes
import sys
from typing import BinaryIO

from ..base.progress import allow_cancel

STEP = 256 << 20  # bytes between chances to cancel
KEEP_SIZE = 1  # FALLOC_FL_KEEP_SIZE: the file grows only as it is written


def reserve(file: BinaryIO, size: int) -> None:
    """Reserves room for the file.

    `size` must not exceed what will be written. A failure is passed over: the writes report a full disk.
    """
    if sys.platform == "linux":
        # Not os.posix_fallocate, which writes to every block where the file system cannot reserve.
        fallocate = ctypes.CDLL(None).fallocate
        fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]
        for offset in range(0, size, STEP):
            allow_cancel()
            if fallocate(file.fileno(), KEEP_SIZE, offset, min(STEP, size - offset)) != 0:
                return
