"""Each compiled loop gives the bytes of its plain NumPy version, and of torch."""

import itertools

import numpy as np
import pytest
import torch
from checkpoint_doctor.engine.core.blobs import Memory
from checkpoint_doctor.engine.core.dtypes import DTYPES
from checkpoint_doctor.engine.core.kernels import compiling
from checkpoint_doctor.engine.core.kernels.counting import PATTERNS, count_patterns
from checkpoint_doctor.engine.core.kernels.floats import cast, plain_cast, widen
from checkpoint_doctor.engine.core.tensor import Tensor
from checkpoint_doctor.engine.edits.rounding import rounded
from checkpoint_doctor.engine.stats.difference import measure_difference, measure_differences
from checkpoint_doctor.engine.stats.scan import summarise_one
from checkpoint_doctor.engine.tasks.average.mean import Part, mean_state
from helpers import doctor, save

FLOATS = ("float32", "float16", "bfloat16")


def raw(values):
    return values.contiguous().view(torch.uint8).numpy().tobytes()


def tensor_of(values):
    return Tensor(DTYPES[str(values.dtype).removeprefix("torch.")], tuple(values.shape), Memory(raw(values)))


@pytest.fixture
def both_ways(monkeypatch):
    """Returns a function that does some work with the compiled loops, and again without them."""

    def run(work):
        compiled = work()
        with monkeypatch.context() as patch:
            patch.setattr(compiling, "can_compile", lambda: False)
            return compiled, work()

    return run


def hard_values(name):
    """Returns every value of a 16-bit type, the ties between them, and the neighbours of those ties."""
    every = torch.arange(1 << 16, dtype=torch.int32).to(torch.uint16).view(getattr(torch, name)).double()
    every = every[every.isfinite()].sort().values
    ties = ((every[1:] + every[:-1]) / 2).float()
    return torch.cat([every.float(), ties, ties.nextafter(torch.tensor(1.0)), ties.nextafter(torch.tensor(-1.0))])


@pytest.mark.parametrize(("source", "target"), itertools.permutations(FLOATS, 2))
def test_a_cast_rounds_as_torch_does(source, target):
    values = torch.cat([hard_values("float16"), hard_values("bfloat16")]).to(getattr(torch, source))
    values = values[values.to(getattr(torch, target)).isfinite()]
    data, rounding = cast(raw(values), DTYPES[source], DTYPES[target])
    plain_data, plain = plain_cast(raw(values), DTYPES[source], DTYPES[target])
    assert data == plain_data == raw(values.to(getattr(torch, target)))
    assert vars(rounding) == pytest.approx(vars(plain), rel=1e-12)


@pytest.mark.parametrize("target", FLOATS[1:])
@pytest.mark.parametrize(("bits", "overflows"), [(0x7FFFFFFF, 0), (0x7F800001, 0), (0xFF800000, 0), (0x7F7FFFFF, 1)])
def test_a_nan_an_infinity_or_an_overflow_is_not_rounded_away(target, bits, overflows):
    values = np.ones(37, np.float32)
    values.view(np.uint32)[36] = bits
    data, rounding = cast(values, DTYPES["float32"], DTYPES[target])
    assert not torch.frombuffer(bytearray(data), dtype=getattr(torch, target))[36].isfinite()
    assert rounding.overflows == overflows


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16"])
def test_every_narrow_float_widens_as_in_torch(name, both_ways):
    every = torch.arange((1 << 16) + 1, dtype=torch.int32).to(torch.uint16)
    for values in both_ways(lambda: widen(raw(every), DTYPES[name])):
        np.testing.assert_array_equal(values, every.view(getattr(torch, name)).float().numpy())


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("mask", [0.0, -torch.inf])
def test_a_mean_has_the_same_bytes_either_way(name, mask, both_ways):
    files = torch.randn(3, 1001).to(getattr(torch, name))
    files[:, :100] = files[0, :100]
    files[:, 100] = torch.tensor([-0.0, 0.0, -0.0])
    files[:, -1] = mask
    parts = [Part("", share, {"w": tensor_of(file)}, []) for share, file in zip((0.1, 0.2, 0.7), files, strict=True)]
    compiled, plain = both_ways(lambda: b"".join(mean_state(parts)["w"].data.chunks()))
    assert compiled == plain and compiled.startswith(raw(files[0, :101]))


@pytest.mark.parametrize(("before", "after"), itertools.combinations_with_replacement(FLOATS, 2))
@pytest.mark.parametrize("last", [0.0, torch.nan])
def test_a_difference_has_the_same_figures_either_way(before, after, last, both_ways):
    values = torch.randn(2, 300_001)
    values[1, -1] = last
    tensors = tensor_of(values[0].to(getattr(torch, before))), tensor_of(values[1].to(getattr(torch, after)))
    compiled, plain = both_ways(lambda: measure_difference(*tensors))
    assert tuple(compiled) == pytest.approx(tuple(plain), rel=1e-9) and compiled.differs


def test_small_tensors_have_the_same_difference_together_as_alone():
    pairs = {}
    dtypes = [torch.float32, torch.bfloat16, torch.float8_e5m2, torch.float64, torch.int64]
    for before, after, count in itertools.product(dtypes, dtypes, [0, 1, 6, 9, 5000]):
        for last in (0.0, 1.0, torch.nan, torch.inf):
            values = torch.randn(count) * 9
            changed = values.clone()
            changed[-1:] += last
            pairs[f"{before} {after} {count} {last}"] = tensor_of(values.to(before)), tensor_of(changed.to(after))
    together = measure_differences(pairs)
    for name, pair in pairs.items():
        assert tuple(together[name]) == pytest.approx(tuple(measure_difference(*pair)), rel=1e-12), name


@pytest.mark.parametrize("size", [1, 2, 4])
def test_patterns_are_counted_the_same_either_way(size, both_ways):
    data = np.random.default_rng(0).bytes(1003 * size)

    def count():
        counts = np.zeros(PATTERNS, np.uint32)
        count_patterns(data, size, counts)
        return counts

    compiled, plain = both_ways(count)
    assert compiled.sum() == 1003 and (compiled == plain).all()


@pytest.mark.parametrize("count", [1 << 17, (1 << 17) + 3])
@pytest.mark.parametrize("centre, spread", [(0, 1), (9, 1), (-9, 1), (1e4, 1e-3), (0, 1e37), (0, 1e-40), (0, 0)])
@pytest.mark.parametrize("last", [None, 0.0, float("nan"), float("-inf")])
def test_float32_has_the_same_statistics_either_way(count, centre, spread, last, both_ways):
    values = torch.randn(count) * spread + centre
    if last is not None:
        values[-1] = last
    compiled, plain = both_ways(lambda: summarise_one(tensor_of(values)))
    for figure in ("nan", "inf", "zeros", "min", "max", "quantiles", "bulk", "zero_run", "first_non_finite"):
        assert getattr(compiled, figure) == getattr(plain, figure), figure
    assert compiled.histogram.tolist() == plain.histogram.tolist()
    assert (compiled.std, compiled.norm) == pytest.approx((plain.std, plain.norm), rel=1e-10, abs=0)
    assert compiled.mean == pytest.approx(plain.mean, rel=1e-12, abs=1e-12 * spread)


def test_a_cast_that_was_written_is_not_read_again_for_its_figures():
    values = torch.randn(600_000)
    source = tensor_of(values)
    blob = rounded("w", source, DTYPES["bfloat16"]).data
    assert b"".join(blob.chunks()) == raw(values.bfloat16())
    source.data.data = None
    assert blob.rounding().largest_error == (values - values.bfloat16().float()).abs().max().item()


@pytest.mark.parametrize(("scale", "code"), [(1e-6, "cast"), (1e9, "cast-overflow")])
def test_an_export_says_of_its_cast_what_a_dry_run_says(scale, code):
    path = save({"a": torch.randn(999) * scale, "b": torch.ones(2), "c": torch.randn(999) * scale})
    request = ("fix", path, "-o", "out.pt", "--dtype", "fp16", "--no-verify")
    assert doctor(*request, "--dry-run").finding(code) == doctor(*request).finding(code)
