"""Hands tensors' bytes to a writer, verifying the source's checksums and noting what was written."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from ...base.findings import Refusal
from ...base.progress import report
from ...core.blobs import Blob
from ...core.checksums import Checksum, checksum_finding, crc32
from ...core.tensor import Tensor
from ...core.tree import route_name, walk


class TensorStream:
    def __init__(self, tree: Any, checksums: tuple[Checksum, ...]) -> None:
        self.tensors = [(route_name(route), tensor) for route, tensor in walk(tree)]
        self.total = sum(tensor.data.size for _, tensor in self.tensors)
        self.done = 0
        self.crcs: dict[Blob, int] = {}
        self.verified: set[Checksum] = set()
        for checksum in checksums:
            self._verify(checksum)

    def chunks(self, tensor: Tensor) -> Iterator[bytes]:
        crc = 0
        for chunk in tensor.data.chunks(tensor.dtype.size):
            crc = crc32(chunk, crc)
            yield chunk
            self.done += len(chunk)
            report("Writing", self.done, self.total)
        self.crcs[tensor.data] = crc
        for checksum in tensor.checksums:
            self._verify(checksum)

    def copy(self, tensor: Tensor, file: BinaryIO) -> None:
        file.writelines(self.chunks(tensor))

    @property
    def written(self) -> list[tuple[str, int]]:
        return sorted((name, self.crcs[tensor.data]) for name, tensor in self.tensors)

    def _verify(self, checksum: Checksum) -> None:
        if checksum.is_verified() or checksum in self.verified:
            return
        known = self.crcs.get(checksum.blob) if checksum.kind == "crc32" else None
        holds = checksum.holds() if known is None else known == checksum.expected
        if not holds:
            raise Refusal([checksum_finding([name for name, t in self.tensors if checksum in t.checksums])])
        self.verified.add(checksum)
