"""A record's checksum is summed in whatever read a job makes, and no order of reads may change the verdict."""

import zlib

import pytest
import torch
from checkpoint_doctor.engine.core import checksums
from checkpoint_doctor.engine.core.batches import read_all
from checkpoint_doctor.engine.core.blobs import File, Memory
from checkpoint_doctor.engine.core.checksums import Checksum, Summed
from checkpoint_doctor.engine.stats import reads, scan
from helpers import doctor, save
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

DATA = bytes(range(251)) * 2
SIZE = 400
READS = st.lists(st.tuples(st.integers(0, SIZE) | st.sampled_from([0, 128, 256]), st.integers(0, 200)))


@given(READS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
def test_the_crc_is_right_after_any_reads(monkeypatch, ranges):
    monkeypatch.setattr(checksums, "SEGMENT", 128)
    record = Summed(Memory(DATA), 7, SIZE)
    for offset, size in ranges:
        assert record.peek(offset, size) == DATA[7 : 7 + SIZE][offset : offset + size]
    assert record.crc() == zlib.crc32(DATA[7 : 7 + SIZE])


def test_a_new_read_checks_the_bytes_that_it_got():
    stored = Memory(DATA)
    checksum = Checksum(Summed(stored, 0, SIZE), zlib.crc32(DATA[:SIZE]))
    assert not checksum.is_verified() and checksum.holds() and checksum.is_verified()
    stored.data = b"?" + DATA[1:]
    list(checksum.blob.chunks())
    assert not checksum.is_verified() and not checksum.holds()


@given(st.lists(st.tuples(st.booleans(), st.integers(0, SIZE), st.integers(0, 100))))
def test_blobs_in_any_order_are_read_as_each_alone_would_be(places):
    files = Memory(DATA), Memory(DATA[::-1])
    blobs = [files[which].part(offset, size) for which, offset, size in places]
    assert read_all(blobs) == [blob.read(0, blob.size) for blob in blobs]


@pytest.fixture
def short_segments(monkeypatch):
    """Makes the large tensors below span several segments, which the threads of a scan read side by side."""
    monkeypatch.setattr(checksums, "SEGMENT", 2 << 20)
    monkeypatch.setattr(scan, "PIECE", 2 << 20)
    monkeypatch.setattr(reads, "STEP", 1 << 20)  # As with the real sizes, a segment holds several whole reads.


JOBS = {
    "diagnose": ["diagnose", "a.pt"],
    "stats": ["stats", "a.pt"],
    "diff": ["diff", "a.pt", "b.pt"],
    "cast": ["fix", "a.pt", "--dtype", "float16", "--no-verify", "-o", "out.safetensors"],
    "average": ["average", "a.pt", "b.pt", "--no-verify", "-o", "out.safetensors"],
}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_reads_each_value_once(monkeypatch, short_segments, job):
    size = save({"fc.weight": torch.randn(1500, 1000)}, "a.pt").stat().st_size
    save({"fc.weight": torch.randn(1500, 1000)}, "b.pt")
    read_now = File.read_now
    sizes = []

    def counted(file, offset, length):
        sizes.append(length if file.path.name == "a.pt" else 0)
        return read_now(file, offset, length)

    monkeypatch.setattr(File, "read_now", counted)
    assert doctor(*JOBS[job]).status == 0
    assert size * 0.9 < sum(sizes) < size * 1.2


@pytest.mark.parametrize("shape", [(4, 4), (1500, 1000)])
@pytest.mark.parametrize("job", JOBS)
def test_that_one_read_finds_a_flipped_bit(short_segments, job, shape):
    state = {"one.weight": torch.randn(shape), "two.weight": torch.randn(shape)}
    path = save(state, "a.pt")
    save({key: value + 1 for key, value in state.items()}, "b.pt")
    content = bytearray(path.read_bytes())
    content[content.index(state["two.weight"][-1].numpy().tobytes())] ^= 1
    path.write_bytes(content)
    result = doctor(*JOBS[job])
    assert result.status == 1
    assert result.finding("checksum")["keys"] == ["two.weight"]
