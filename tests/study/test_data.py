import numpy as np
import pyarrow as pa
import pytest

from tests.support import animals
from treb.errors import TrebError
from treb.study.data import StudyData, split, strata


def test_the_papers_split_takes_each_decile_evenly():
    values = np.random.default_rng(0).lognormal(size=20_640)
    deciles = strata(values, is_label=False)
    training, validation = split(deciles, seed=0)
    assert (len(training), len(validation)) == (18_000, 2_640)
    assert sorted([*training, *validation]) == list(range(20_640))
    assert np.bincount(deciles[validation].astype(int)).tolist() == [264] * 10
    assert (np.diff(deciles[validation]) < 0).any()
    assert set(split(deciles, seed=1)[1]) != set(validation)


def test_labels_and_blanks_are_strata_however_rare():
    labels = np.array([0] * 400 + [1] + [np.nan] * 80)
    validation = labels[split(strata(labels, is_label=True), seed=0)[1]]
    assert (validation == 0).sum() == pytest.approx(400 * 2_640 / 20_640, abs=1)
    assert np.isnan(validation).sum() == pytest.approx(80 * 2_640 / 20_640, abs=1)


def test_the_last_column_makes_the_strata_unless_another_is_named(data):
    assert data.stratified_on == "barks"
    assert set(StudyData.from_table(animals(240), "weight", 0).validation_rows) != set(data.validation_rows)


@pytest.mark.parametrize(
    ("table", "stratify", "message"),
    [
        (animals(19), None, "at least 20 rows"),
        (animals(), "mass", "--stratify must name one of 'species'.*not 'mass'"),
        (pa.table({"same": [5] * 30}), None, "no column of numbers or categories"),
    ],
)
def test_a_table_that_cannot_be_studied_is_refused(table, stratify, message):
    with pytest.raises(TrebError, match=message):
        StudyData.from_table(table, stratify, 0)
