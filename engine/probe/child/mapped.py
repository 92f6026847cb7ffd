"""Gives back the pages of a mapped file once they have been read. Linux counts them as the process's memory."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from typing import Any


class MappedFiles:
    def __init__(self, files: list[str]) -> None:
        self.ranges: list[range] = []
        if sys.platform != "linux":
            return
        inodes = {str(os.stat(file).st_ino).encode() for file in files}
        with open("/proc/self/maps", "rb") as maps:
            for fields in map(bytes.split, maps):
                if fields[4] in inodes:
                    start, stop = fields[0].split(b"-")
                    self.ranges.append(range(int(start, 16), int(stop, 16)))
        self.madvise = ctypes.CDLL(None).madvise
        self.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

    def holds(self, address: int) -> bool:
        return any(address in mapped for mapped in self.ranges)

    def release(self, data: Any) -> None:
        """Releases pages that the file still holds. Other memory is left alone, as it would come back as zeros."""
        address = ctypes.addressof(ctypes.c_char.from_buffer(data))
        if sys.platform == "linux" and self.holds(address):
            skipped = address % mmap.PAGESIZE
            self.madvise(address - skipped, len(data) + skipped, mmap.MADV_DONTNEED)
