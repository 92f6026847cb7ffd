"""The quick test for NaN and infinity."""

import math

import pytest
import torch
from checkpoint_doctor.engine.core.dtypes import DTYPES
from checkpoint_doctor.engine.stats.screening import has_non_finite


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("spread", [0, 0.02, 50])
@pytest.mark.parametrize("last", [math.nan, -math.nan, math.inf, -math.inf, 0, 2, 65_000, -65_000])
def test_only_a_value_that_is_not_finite_raises_suspicion(dtype, spread, last):
    values = (torch.randn(5001) * spread).to(getattr(torch, dtype))
    values[-1] = last
    data = values.view(torch.uint8).numpy().tobytes()
    assert has_non_finite(data, DTYPES[dtype]) == (not math.isfinite(last))
