"""An export sets aside the room that it needs on the disk, and no more."""

import os
import sys

import pytest
import torch
from checkpoint_doctor.engine.export import reserving
from helpers import doctor, save

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="room is reserved on Linux alone")
MIB = 1 << 20


def room(path):
    return os.stat(path).st_blocks * 512


def test_room_is_set_aside_and_the_file_stays_empty(monkeypatch):
    with open("trial", "wb") as file:
        os.posix_fallocate(file.fileno(), 0, MIB)
    if room("trial") < MIB:
        pytest.skip("this file system reserves no room")
    monkeypatch.setattr(reserving, "STEP", 2 * MIB)
    with open("out", "wb") as file:
        reserving.reserve(file, 5 * MIB)
    assert os.path.getsize("out") == 0
    assert 5 * MIB <= room("out") < 6 * MIB


def test_where_no_room_can_be_reserved_the_writing_goes_on():
    reading, writing = os.pipe()
    with open(writing, "wb") as file:
        reserving.reserve(file, MIB)
        file.write(b"weights")
    with open(reading, "rb") as file:
        assert file.read() == b"weights"


@pytest.mark.parametrize("form", ["torch", "torch-legacy", "safetensors", "npz"])
def test_tied_weights_leave_no_unused_room(form):
    weight = torch.randn(1024, 1024)
    source = save({"embed.weight": weight, "head.weight": weight})
    assert doctor("fix", source, "-o", "out", "--to", form, "--no-verify").status == 0
    assert room("out") < os.path.getsize("out") + MIB
