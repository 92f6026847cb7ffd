"""Each input that fuzzing has found a fault with, in its smallest form."""

import pickle
import subprocess
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import COMMAND, assert_same, doctor, fixed
from samples import TENSORS, sample


@pytest.mark.parametrize("name", ["/model.pt", "run//model.pt"])
def test_an_empty_folder_name_in_an_archive(name):
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), sample("legacy.pt").read_bytes())
    assert_same(fixed("in.zip"), TENSORS)


def test_bytes_are_never_taken_for_pointers_to_objects():
    Path("in.pkl").write_bytes(pickle.dumps(np.ones(2), 4).replace(b"f8", b"O8"))
    assert doctor("diagnose", "in.pkl").codes() == {"damaged"}


def test_a_damaged_heap_does_not_hang_hdf5():
    with h5py.File(sample("model.h5"), "a") as file:
        file.attrs["model_config"] = "{}"
    data = bytearray(Path("model.h5").read_bytes())
    start = data.index(b"GCOL") + 16
    data[start : start + 64] = bytes(64)
    Path("model.h5").write_bytes(data)
    assert subprocess.run([*COMMAND, "diagnose", "model.h5"], timeout=120).returncode == 0


def test_an_array_of_text_that_is_no_unicode():
    Path("in.pkl").write_bytes(pickle.dumps(np.array(["x"])).replace(b"x\0\0\0", b"x\0\0\x7f"))
    assert doctor("diagnose", "in.pkl").codes() == {"damaged"}
