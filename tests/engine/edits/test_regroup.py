"""Regrouped rows and columns, against NumPy."""

import numpy as np
import pytest
from checkpoint_doctor.engine.base.findings import Refusal
from checkpoint_doctor.engine.core.tensor import Tensor
from checkpoint_doctor.engine.edits.layout import Regroup

VALUES = np.arange(24 * 12, dtype=np.float32).reshape(24, 12)


def regrouped(**settings):
    state = {"w": Tensor.of(VALUES)}
    Regroup("w", **settings).change(state)
    return state["w"].values().reshape(state["w"].shape)


def test_rows_are_viewed_as_several_axes_and_permuted():
    expected = VALUES.reshape(3, 4, 2, 12).swapaxes(1, 2).reshape(24, 12)
    assert np.array_equal(regrouped(sizes=(3, 4, 2), order=(0, 2, 1)), expected)


def test_columns_are_permuted_and_then_moved_in_blocks():
    permuted = VALUES.reshape(24, 6, 2).swapaxes(1, 2).reshape(24, 4, 3)
    expected = permuted[:, [0, 2, 3, 1]].reshape(24, 12)
    assert np.array_equal(regrouped(sizes=(6, 2), order=(1, 0), axis=1, blocks=(0, 2, 3, 1)), expected)


@pytest.mark.parametrize(
    "settings",
    [{"sizes": (5, 5), "order": (1, 0)}, {"sizes": (4, 6), "order": (0, 0)}, {"blocks": (0, 0)}, {"axis": 2}],
)
def test_a_regrouping_that_would_lose_rows_is_refused(settings):
    with pytest.raises(Refusal):
        regrouped(**settings)
