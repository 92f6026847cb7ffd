"""The printed table, which is measured without histograms."""

import math

import pytest
import torch
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.stats import figures, reads
from checkpoint_doctor.engine.stats.summary import FIGURES
from helpers import doctor, save

COUNT = 1 << 21
CASES = {
    "ordinary": lambda values: values,
    "pruned": lambda values: values * (values > 0),
    "all-negative": lambda values: -values.abs() - 0.01,
    "all-positive": lambda values: values.abs() + 0.01,
    "constant": lambda values: torch.full_like(values, 3),
    "zeros": torch.zeros_like,
    "far-from-zero": lambda values: values + 1000,
    "nan-at-the-end": lambda values: values.index_fill(0, torch.tensor(COUNT - 1), math.nan),
    "infinite": lambda values: values.index_fill(0, torch.tensor(5), -math.inf),
    "odd-count": lambda values: values[:-3].abs() + 0.01,
    "small": lambda values: values[:64].clone(),
    "transposed": lambda values: values.view(512, -1).T,
}


@pytest.fixture(autouse=True)
def several_pieces_and_chunks(monkeypatch):
    monkeypatch.setattr(figures, "PIECE", 2 << 20)
    monkeypatch.setattr(reads, "STEP", 1 << 20)  # No read is shorter than a blob's own chunk, which has this size.


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_the_figures_agree_with_torch(dtype):
    state = {name: change(torch.randn(COUNT).to(dtype)) for name, change in CASES.items()}
    summaries = figures.figures_of(open_checkpoint(save(state)).tensors)
    for name, tensor in state.items():
        wide = tensor.double()
        finite = wide[wide.isfinite()]
        counts = [wide.isnan().sum(), wide.isinf().sum(), (wide == 0).sum()]
        moments = [finite.min(), finite.max(), finite.mean(), finite.std(correction=0), finite.norm()]
        expected = [figure.item() for figure in counts + moments]
        assert [getattr(summaries[name], figure) for figure in FIGURES] == pytest.approx(expected, rel=1e-9), name


def test_the_table_is_the_same_beside_a_csv_file():
    path = save({name: change(torch.randn(COUNT).bfloat16()) for name, change in CASES.items()})
    table = doctor("stats", path, as_json=False)
    assert table.status == 0 and "transposed" in table.text
    assert table.text == doctor("stats", path, "--csv", "table.csv", as_json=False).text


def test_the_table_reports_a_flipped_bit():
    path = save({"weight": torch.randn(COUNT)})
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    table = doctor("stats", path, as_json=False)
    assert table.status == 1 and "checksum" in table.text
