"""A released model opens, keeps all that it learned, and fills as accurately as it did.

Each file in `formats/` was written by the release of its format, and is never written again.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

import treb

FORMATS = Path(__file__).parent / "formats"


def filled(name):
    """The cells that a released model fills today, and what was recorded when it was saved."""
    imputer = treb.load(FORMATS / f"{name}.treb", device="cpu")
    recorded = json.loads((FORMATS / f"{name}.json").read_text(encoding="utf-8"))
    assert imputer.rules_.rule.tolist() == recorded["rules"]
    return imputer.cells(pd.DataFrame(recorded["rows"])), recorded


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
@pytest.mark.parametrize("name", ["1-grouped", "3-curve", "3-linked", "3-shared", "3-text", "3-wide"])
def test_a_released_model_still_gives_its_fills_and_intervals(name):
    """Each was fitted on a simulated table. `3-shared` is `3-linked` without its private file."""
    cells, recorded = filled(name)
    for field, expected in recorded["cells"].items():
        assert cells[field].tolist() == pytest.approx(expected, abs=0.011, nan_ok=True)


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
@pytest.mark.parametrize(("name", "moved"), [("1-mean", 0), ("1-timed", 13), ("2-timed", 13)])
def test_an_old_model_differs_only_in_the_cell_that_its_release_blended_wrongly(name, moved):
    """0.1.0 misweighted quantiles that crossed, and both took a guess clipped to the range as a sure one."""
    cells, recorded = filled(name)
    old = pd.DataFrame(recorded["cells"])
    for field, expected in old.drop(moved).items():
        assert cells[field].drop(moved).tolist() == pytest.approx(expected.tolist(), abs=0.011, nan_ok=True)
    assert cells.lower[moved] <= old.lower[moved] <= cells.value[moved] <= old.upper[moved]
    assert old.upper[moved] <= cells.upper[moved]


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
@pytest.mark.parametrize("name", ["1-sum", "2-sum"])
def test_an_old_model_with_a_found_sum_fills_as_accurately_as_it_did(name):
    """Each new row lacks two or three terms of the sum. The recorded scores are the old release's own."""
    cells, recorded = filled(name)
    truth = pd.Series(recorded["truth"])
    error = (cells.value - truth).abs().groupby(cells.column).mean() / pd.Series(recorded["error"])
    assert error.mean() <= 1
    assert (error <= 1.02).all()

    outside = (cells.lower - truth).clip(lower=0) + (truth - cells.upper).clip(lower=0)
    assert abs((outside == 0).mean() - 0.9) <= abs(recorded["coverage"] - 0.9)
    # The interval score of a 90% interval, which coverage that is bought with width would not improve.
    score = (cells.upper - cells.lower + 20 * outside).groupby(cells.column).mean()
    assert (score / pd.Series(recorded["interval_score"])).mean() <= 1

    imputer = treb.load(FORMATS / f"{name}.treb", device="cpu")
    table = imputer.transform(pd.DataFrame(recorded["rows"]))
    assert table.total.tolist() == (table.rent + table.food + table.travel).tolist()
    assert imputer.model_.holds_rows
    assert imputer.accuracy_.set_index("column").error.to_dict() == recorded["held_out_error"]


@pytest.mark.parametrize("name", ["1-grouped", "1-mean", "2-timed"])
def test_a_released_model_that_is_saved_again_is_all_private(name, tmp_path):
    imputer, path = treb.load(FORMATS / f"{name}.treb", device="cpu"), tmp_path / "model.treb"
    rows = pd.DataFrame(json.loads((FORMATS / f"{name}.json").read_text(encoding="utf-8"))["rows"])
    with pytest.warns(treb.TrebWarning, match="Fit it again to share it"):
        imputer.save(path)
    assert path.stat().st_size < 300
    pd.testing.assert_frame_equal(treb.load(path, "cpu").cells(rows), imputer.cells(rows), check_exact=True)
    (tmp_path / "model.treb.rows").unlink()
    with pytest.raises(treb.TrebError, match="no model without it"):
        treb.load(path)
