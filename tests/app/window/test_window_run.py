"""The Test run page."""

import math

import pytest
from checkpoint_doctor.engine.edits.cast import Cast
from helpers import TESTS, prefixed, save
from PySide6.QtWidgets import QLabel


@pytest.mark.framework
def test_a_run_shows_the_first_nan_until_the_weights_change(app, state):
    state["bn.weight"][0] = math.nan
    app.drop(save(prefixed(state)))
    assert "Test run" not in app.pages
    app.choose_architecture(f"{TESTS / 'models.py'}:Net")
    page = app.go_to("Test run")
    app.type(page.input, "2x3x8x8\r")
    app.wait()
    assert [finding.keys[0] for finding in page.result.findings if finding.code == "implausible-outputs"] == ["bn"]
    assert page.table.rows.node(page.table.currentIndex()).value == "bn"
    assert page.profile.odd[page.profile.names.index("bn")] and page.layers["bn"].shape[0] == 2
    assert page.profile.plot.view.getAxis("bottom").tickStrings([0.5, 1.0], 1, 0.5) == ["", "1"]
    assert "It ran with the safe fixes: Remove prefix" in [label.text() for label in page.findChildren(QLabel)]
    app.document.apply([("Cast", [Cast("float16")])])
    app.wait()
    assert page.result is None and not page.table.isVisible()
