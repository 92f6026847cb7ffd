"""An export gets its name only when all of it is on the disk."""

import errno
import os
import threading
import time
from pathlib import Path

import pytest
from checkpoint_doctor.engine.base.findings import BadRequest
from checkpoint_doctor.engine.export.folder_staging import staged_folder
from checkpoint_doctor.engine.export.staging import staged


def write_file(write):
    with staged(Path("out")) as stage, stage.open(Path("out"), ".bin") as file:
        write(file)


def write_folder(write):
    with staged_folder(Path("out"), (), overwrite=False) as folder, folder.open("weights.bin") as file:
        write(file)


@pytest.mark.parametrize("export", [write_file, write_folder])
def test_the_last_sync_sees_every_byte_and_comes_before_the_name(export, monkeypatch):
    seen = []

    def slow_sync(descriptor):
        size = os.fstat(descriptor).st_size
        time.sleep(0.1)
        seen.append((size, os.path.exists("out")))

    monkeypatch.setattr(os, "fsync", slow_sync)
    export(lambda file: file.write(b"12345"))
    assert seen[-1] == (5, False) and os.listdir() == ["out"]


@pytest.mark.parametrize("export", [write_file, write_folder])
def test_a_sync_that_fails_once_during_the_writing_stops_the_export(export, monkeypatch):
    failed = threading.Event()

    def fail_once(_):
        if not failed.is_set():
            failed.set()
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(BadRequest, match="Input/output error"):
        export(lambda _: failed.wait(60))
    assert os.listdir() == []


def test_a_cancelled_export_leaves_no_file_and_no_thread():
    with pytest.raises(KeyboardInterrupt), staged(Path("out")) as stage, stage.open(Path("out"), ".bin"):
        raise KeyboardInterrupt
    stage.syncer.join(60)
    assert not stage.syncer.is_alive() and os.listdir() == []
