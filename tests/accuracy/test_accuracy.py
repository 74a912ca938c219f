"""The error, coverage, links and rules on real tables stay as they are recorded in `expected.json`.

The tolerances are a little wider than the change from one seed to another, since another machine's rounding
acts like another seed. They hold both ways: a gain must be recorded, and an unexplained one may be a leak.
"""

import json

import numpy as np
import pytest

from tests.accuracy.measure import EXPECTED, TABLES, measure

TABLE_ERROR_RATIO, MEAN_ERROR_RATIO = 1.35, 1.04
TABLE_COVERAGE_GAP, MEAN_COVERAGE_GAP = 0.09, 0.01
DEDUCED_SHARE_GAP = 0.05
EXACT_FIGURES = ("links", "rules", "left", "wrongly_deduced")


def differences(measured, expected):
    """Return a line for each figure that lies outside its tolerance."""
    log_ratios = {name: np.log(measured[name]["error"] / expected[name]["error"]) for name in expected}
    gaps = {name: measured[name]["coverage"] - expected[name]["coverage"] for name in expected}
    lines = []
    for name in expected:
        changed = [figure for figure in EXACT_FIGURES if measured[name][figure] != expected[name][figure]]
        if not abs(log_ratios[name]) <= np.log(TABLE_ERROR_RATIO):
            changed.append("error")
        if not abs(gaps[name]) <= TABLE_COVERAGE_GAP:
            changed.append("coverage")
        if measured[name]["deduced"] != pytest.approx(expected[name]["deduced"], rel=DEDUCED_SHARE_GAP):
            changed.append("deduced")
        lines += [f"{name}: {each} is {measured[name][each]}, not {expected[name][each]}" for each in changed]
    mean_log_ratio, mean_gap = np.mean(list(log_ratios.values())), np.mean(list(gaps.values()))
    if abs(mean_log_ratio) > np.log(MEAN_ERROR_RATIO):
        lines.append(f"The geometric mean of the errors is {np.exp(mean_log_ratio):.3f} of that recorded")
    if abs(mean_gap) > MEAN_COVERAGE_GAP:
        lines.append(f"The mean coverage moved by {mean_gap:+.3f}")
    return lines


@pytest.fixture
def expected():
    return json.loads(EXPECTED.read_text(encoding="utf-8"))


def test_real_tables_are_filled_as_well_as_recorded(expected):
    assert list(expected) == TABLES
    assert differences({name: measure(name) for name in TABLES}, expected) == []


def test_a_small_loss_on_every_table_is_caught(expected):
    worse = {
        name: figures | {"error": 1.05 * figures["error"], "coverage": figures["coverage"] - 0.02}
        for name, figures in expected.items()
    }
    assert len(differences(worse, expected)) == 2
