import re

import numpy as np
import pandas as pd
import pytest

import treb
from tests.support import SimpleEngine
from treb.report.profiles import diagnose_draws


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    order = ["none", "mild", "bad", "awful"]
    table = pd.DataFrame(
        {"x": x.round(2), "y": (x + rng.normal(size=300) / 3).round(2), "arm": rng.choice(["a", "b"], 300)}
    )
    table["pain"] = pd.Categorical.from_codes(np.digitize(x + rng.normal(size=300), [-1, 0, 1]), order, True)
    table["noise"] = rng.normal(size=300).round(2)
    for name, share in {"y": 0.1, "pain": 0.2, "noise": 0.6}.items():
        table.loc[rng.permutation(300)[: int(300 * share)], name] = None
    return treb.impute(table, engine=SimpleEngine(), structural="fill")


def test_the_variance_between_draws_is_that_of_rubins_rules(result):
    tables = result.draw(10)
    found = diagnose_draws(tables.draws, np.random.default_rng(0))
    columns = {each.name: each for each in found.columns}
    between = 1.1 * np.var([each.noise.mean() for each in tables], ddof=1)
    share = between / (between + np.mean([each.noise.var() / 300 for each in tables]))
    assert columns["noise"].between_share == pytest.approx(share)
    assert found.least_certain.name == "noise"
    assert 100 * share <= found.advised_draws < 100 * share + 10
    assert (columns["y"].relation.predictor, bool(columns["y"].relation.scatter)) == ("x", True)
    assert [each.label for each in columns["pain"].distribution.shares] == ["none", "mild", "bad", "awful"]
    assert sum(band.drawn_cells for band in columns["pain"].relation.bins) == pytest.approx(60, abs=2)


def text_of(report):
    return " ".join(re.sub("<[^>]+>", "", report.html.partition("<body>")[2]).split())


def test_the_methods_paragraph_has_the_variables_and_the_pooling(result):
    text = text_of(result.report(result.draw(3, {"y": 2}, shift_if='arm == "a"', reference={"arm": "b"})))
    assert "x (0%), y (10%), arm (0%), pain (20%) and noise (60%)" in text
    for words in ("Rubin's rules", "shifted by +2, where arm ==", "were b (copy reference)", "Draw at least"):
        assert words in text
    assert "Rubin" not in text_of(result.report())
    assert "One cannot show" in text_of(result.report(result.draw(1)))
    with pytest.raises(treb.TrebError, match="draw method"):
        result.report([result.table])
