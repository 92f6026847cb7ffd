"""Statistics, the findings that come from values, and the pictures."""

import csv
import math

import numpy as np
import pytest
import torch
from checkpoint_doctor.engine.core.tensor import Tensor
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.stats import pictures, scan
from checkpoint_doctor.engine.stats.profile import profile
from checkpoint_doctor.engine.stats.summary import FIGURES
from helpers import doctor, save

FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e5m2"]


def stats_of(tensor):
    return doctor("stats", save({"t": tensor}))["tensors"][0]


@pytest.mark.parametrize("count", [1000, 700_001])
@pytest.mark.parametrize("dtype", [*FLOATS, "float8_e4m3fn", "int64", "int32", "int8", "uint8", "bool"])
def test_figures_agree_with_torch(monkeypatch, dtype, count):
    monkeypatch.setattr(scan, "PIECE", 1 << 20)
    values = (torch.randn(count) * 9 + 30).clamp(min=0)
    if dtype in FLOATS:
        values[[3, 500, -1, -2]] = torch.tensor([math.nan, math.inf, -math.inf, -0.0])
    wide = (tensor := values.to(getattr(torch, dtype))).double()
    finite, row = wide[wide.isfinite()], stats_of(tensor)
    assert (row["nan"], row["inf"], row["zeros"]) == (wide.isnan().sum(), wide.isinf().sum(), (wide == 0).sum())
    assert (row["min"], row["max"], sum(row["histogram"])) == (finite.min(), finite.max(), len(finite))
    expected = [figure.item() for figure in (finite.mean(), finite.std(correction=0), finite.norm())]
    assert [row["mean"], row["std"], row["norm"]] == pytest.approx(expected, rel=1e-9)
    quantiles = np.quantile(finite, [float(q) for q in row["quantiles"]])
    assert list(row["quantiles"].values()) == pytest.approx(quantiles, rel=0.01 if row["approximate"] else 1e-12)
    assert bool(row["approximate"]) == (count > 1000 and tensor.element_size() > 2)


@pytest.mark.parametrize("count", [100, 200_000])
@pytest.mark.parametrize("centre, spread", [(1e9, 1e-3), (0, 1e300), (0, 1e-300)])
def test_extreme_doubles_keep_their_spread(count, centre, spread):
    signs = torch.tensor([1.0, -1.0], dtype=torch.float64).repeat(count // 2)
    assert stats_of(centre + signs * spread)["std"] / spread == pytest.approx(1, rel=1e-3)


def test_no_finite_values_give_null():
    assert stats_of(torch.full((3,), math.nan))["mean"] is None and stats_of(torch.zeros(0))["min"] is None


def deep(tensors):
    return doctor("diagnose", save(tensors), "--deep")


def test_nan_is_located(state):
    state["fc.weight"][2, 5] = math.nan
    finding = deep({"model": state}).finding("non-finite")
    assert finding["keys"] == ["fc.weight"] and "[2, 5]" in finding["message"] and finding["severity"] == "error"


def test_healthy_oddities_raise_no_alarm(state):
    state["attn.causal"] = torch.full((8, 8), -math.inf).triu(1)
    state["observer.min_val"] = torch.tensor(math.inf)
    state["proj.lora_B.weight"] = torch.zeros(8, 4)
    state["words.weight"] = torch.cat([torch.zeros(8, 1024), torch.randn(90, 1024)])
    assert deep({"model": state, "best_loss": torch.tensor(math.inf)}).codes() == set()


@pytest.mark.parametrize(
    "key, change, code",
    [
        ("bn.running_var", lambda t: -t, "negative-variance"),
        ("fc.weight", torch.zeros_like, "zeroed-values"),
        (
            "fc.weight",
            lambda _: torch.randn(160_000).index_fill(0, torch.arange(777, 30_000), 0).view(400, -1),
            "zeroed-values",
        ),
        ("bn.num_batches_tracked", torch.Tensor.half, "float-index"),
    ],
)
def test_findings_from_values(state, key, change, code):
    assert deep(state | {key: change(state[key])}).finding(code)["keys"] == [key]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(9, 40), (60, 50), (400, 300)])
def test_an_outlier_is_located(dtype, shape):
    weight = (torch.randn(shape) / 10).to(dtype)
    assert deep({"fc.weight": weight}).codes() == set()
    weight[7, 33], weight[2, 1] = -896, 500
    finding = deep({"fc.weight": weight}).finding("outlier")
    assert finding["keys"] == ["fc.weight"] and "-896 at [7, 33]" in finding["message"]


def test_uneven_but_sound_tensors_have_no_outlier():
    heavy, decayed, pruned = torch.randn(300, 300) / 10, torch.randn(300, 300) * 1e-9, torch.zeros(300, 300)
    heavy[5, 5] = 17  # as in GPT-2
    decayed[0, :20] = 0.5
    pruned[:50, 0] = torch.randn(50) * 20
    variance = torch.ones(64).index_fill(0, torch.tensor(3), 5000)
    state = {"a.weight": heavy, "b.weight": decayed, "c.weight": pruned, "bn.running_var": variance}
    assert deep({"model": state, "optimizer": {"state": {0: {"exp_avg_sq": variance}}}}).codes() == set()


@pytest.mark.parametrize("count", [1, 3, 64, 5000])
def test_small_tensors_taken_together_agree_with_one_at_a_time(count):
    rows = np.random.default_rng(0).normal(size=(30, count)).round(1).astype("f4")
    rows[7, 0], rows[8] = np.nan, 0
    tensors = {str(number): Tensor.of(row) for number, row in enumerate(rows)}
    together = scan.summarise_all(tensors)
    for name, tensor in tensors.items():
        alone = scan.summarise_one(tensor)
        for figure in (*FIGURES, "quantiles", "histogram", "bulk", "zero_run", "first_non_finite"):
            assert getattr(together[name], figure) == pytest.approx(getattr(alone, figure)), figure


@pytest.mark.parametrize("count", [1, 3, 4, 9, 5000, 70_001])
@pytest.mark.parametrize("centre", [-40, 0, 40])
@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_the_bulk_is_the_magnitude_that_follows_the_few_largest(count, centre, dtype):
    values = (torch.randn(count) * 9 + centre).to(getattr(torch, dtype))
    values[1::5] = 0
    magnitudes = values[values != 0].double().abs().sort(descending=True).values
    few = max(len(magnitudes) // 1000, 3)
    summary = scan.summarise_one(open_checkpoint(save({"t": values})).tensors["t"])
    assert summary.bulk == (magnitudes[few].item() if few < len(magnitudes) else None)


def test_a_key_like_a_formula_stays_text_in_csv():
    doctor("stats", save({"=x": torch.tensor([-1.0]), "a,b": torch.ones(1)}), "--csv", "t.csv")
    with open("t.csv", encoding="utf-8-sig", newline="") as file:
        assert [(row["name"], row["min"]) for row in csv.DictReader(file)] == [("'=x", "-1.0"), ("a,b", "1.0")]


def test_a_lone_nan_and_a_lone_spike_stay_visible_when_zoomed_out():
    values = np.random.default_rng(0).normal(size=(3001, 1100)).astype("f4")
    values[2999, 7], values[5, 1099] = np.nan, -99
    made = pictures.picture(Tensor.of(values), range(3001), range(1100))
    assert np.argwhere(np.isnan(made.cells)).tolist() == [[2999 // made.rows.step, 7 // made.columns.step]]
    assert made.cells[0, -1] == -99
    near = pictures.picture(Tensor.of(values), range(10, 20), range(5, 9))
    assert np.array_equal(near.cells, values[10:20, 5:9])


@pytest.mark.parametrize("count", [500, 500_000])
def test_a_histogram_of_a_range_agrees_with_numpy(count):
    values = np.random.default_rng(0).normal(size=count).astype("f2")
    values[:2] = np.nan, np.inf
    edges, counts = pictures.histogram(Tensor.of(values), -1, 1)
    assert np.array_equal(counts, np.histogram(values.astype("f8"), edges)[0])


def test_a_slice_of_any_rank():
    values = np.arange(120.0).reshape(2, 3, 4, 5)
    assert np.array_equal(pictures.plane(Tensor.of(values), (3, 1), [1, 0, 2, 0]).values(), values[1, :, 2].T.ravel())


def test_the_odd_layer_stands_out():
    state = {f"layers.{n}.weight": torch.randn(9, 9) * (40 if n == 5 else 1) for n in range(8)}
    tensors = open_checkpoint(save(state)).tensors
    names, _, odd = profile(list(tensors), tensors, scan.summarise_all(tensors), "std")
    assert np.array(names)[odd].tolist() == ["layers.5.weight"]
