"""A model file of each released format opens whole. The files in `formats/` are never written again."""

import json
from pathlib import Path

import pandas as pd
import pytest

import treb

FORMATS = Path(__file__).parent / "formats"


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
@pytest.mark.parametrize("name", sorted(path.stem for path in FORMATS.glob("*.json")))
def test_a_released_model_still_gives_its_fills_and_intervals(name):
    """Each was fitted on a simulated table. `3-shared` is `3-linked` without its private file."""
    imputer = treb.load(FORMATS / f"{name}.treb", device="cpu")
    recorded = json.loads((FORMATS / f"{name}.json").read_text(encoding="utf-8"))
    cells = imputer.cells(pd.DataFrame(recorded["rows"]))
    for field, expected in recorded["cells"].items():
        assert cells[field].tolist() == pytest.approx(expected, abs=0.011, nan_ok=True)
    assert imputer.rules_.rule.tolist() == recorded["rules"]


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
