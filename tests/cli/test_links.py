import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def walk(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"level": rng.normal(size=200).cumsum(), "noise": rng.normal(size=200)}).round(3)
    table.assign(level=table.level.mask(rng.random(200) < 0.2)).to_csv(tmp_path / "in.csv", index=False)


def test_impute_says_what_it_found_and_names_past_only(treb, walk):
    said = treb("impute", "in.csv", "-o", "out.csv").said
    assert "in the order as they were saved" in said
    assert "--past-only" in said
    assert list(pd.read_csv("out.csv")) == ["level", "noise"]
    assert "inform each other" not in treb("impute", "in.csv", "-o", "alone.csv", "--no-find-links").said


def test_fit_only_suggests_the_links(treb, walk):
    said = treb("fit", "in.csv", "-o", "model.treb").said
    assert "--find-links" in said
    assert "Rows inform each other" not in said
