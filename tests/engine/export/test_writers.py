"""Each writer describes its own format, and what is written is what its name says."""

import pickletools
import zipfile
from pathlib import Path

import pytest
import torch
from checkpoint_doctor.engine.base.findings import BadRequest
from checkpoint_doctor.engine.base.frameworks import MINDSPORE, TORCH
from checkpoint_doctor.engine.export.destination import Destination
from checkpoint_doctor.engine.export.writers.registry import WRITERS, choose_writer
from helpers import doctor, fixed, refused, save
from torch import nn


@pytest.mark.framework
@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_every_writer_is_proved_by_the_loader_that_its_snippet_shows(writer):
    source = save(nn.Sequential(nn.Linear(3, 2)))  # A pickled model serves the forms that need a model, too.
    result = doctor("fix", source, "-o", f"out{writer.suffix}", "--to", writer.name)
    loader = writer.exporter.runtime if writer.exporter else writer.loaders[0].name
    assert result["format"] == writer.name
    assert f" by {loader} " in result["proof"]["message"]
    assert loader.rpartition(".")[2] in result["snippet"]
    assert repr(str(Path(result["files"][-1]).absolute())) in result["snippet"]


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_every_suffix_of_a_writer_names_a_file_and_suits_that_writer(writer):
    for suffix in filter(None, writer.suffixes):
        assert Destination(Path(f"out{suffix}"), shard_size=1000).names_a_file
        assert choose_writer(Path(f"out{suffix}"), writer.name, TORCH) is writer


def test_a_shared_suffix_means_the_format_of_the_framework():
    assert choose_writer(Path("out.ckpt"), None, TORCH).name == "torch"
    assert choose_writer(Path("out.ckpt"), None, MINDSPORE).name == "mindspore"
    assert choose_writer(Path("epoch_0.93"), None, TORCH).name == "torch"


@pytest.mark.parametrize(("out", "form"), [("m.pt", "safetensors"), ("m.npz", "torch"), ("m.best", "mindspore")])
def test_a_name_that_misleads_the_loader_is_refused(out, form):
    with pytest.raises(BadRequest, match="would not load"):
        choose_writer(Path(out), form, TORCH)


@pytest.mark.parametrize("out", ["m.gguf", "m.H5", "m.keras", "m.tflite", "m.pt.gz"])
def test_the_suffix_of_a_format_that_is_not_written_is_refused(state, out):
    assert "does not write" in refused(save(state), out=out).text


def test_a_torch_export_spells_each_name_once_as_torch_save_does():
    state = {f"{number}.weight": torch.randn(2, 3) for number in range(300)}
    record = {"model": state, "parameter": nn.Parameter(torch.ones(2)), "texts": ["storage", "cpu", "0", "0.weight"]}
    loaded = fixed(save(record))
    assert loaded["texts"] == record["texts"] and isinstance(loaded["parameter"], nn.Parameter)
    assert all(torch.equal(loaded["model"][key], value) for key, value in state.items())
    steps = pickletools.genops(zipfile.ZipFile("out.pt").read("archive/data.pkl"))
    names = [argument for opcode, argument, _ in steps if opcode.name == "GLOBAL"]
    assert names and len(names) == len(set(names))
