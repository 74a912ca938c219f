import numpy as np
import pandas as pd

from tests.report.pages import people, with_blanks
from tests.support import SimpleEngine, simple_imputer, subject_of
from treb import Imputer
from treb.report.importance import feature_importance


def importance_of(imputer, table, name):
    subject = subject_of(imputer.set_params(find_rules=False).fit(table), table)
    fields = [field for field in subject.fields if field.name == name]
    return feature_importance(subject, fields, np.random.default_rng(0))[0]


def test_a_number_and_a_label_depend_on_what_they_follow():
    for name in ("weight", "sport"):
        importance = importance_of(simple_imputer(), people()[["luck", "height", name]], name)
        assert importance.strongest[0].predictor == "height"
        assert importance.blanks_tested == people()[name].isna().sum()


def test_a_model_that_reads_nothing_depends_on_nothing():

    imputer = Imputer(engine=SimpleEngine(donors=False))
    assert importance_of(imputer, people(), "weight").strongest == []


def test_among_many_columns_the_related_one_is_tried():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((150, 30)) < 0.02, dtype=float).add_prefix("noise")
    table = table.assign(cause=rng.random(150), effect=lambda t: with_blanks(2 * t[["cause"]], 0.2).cause)
    importance = importance_of(simple_imputer(), table, "effect")
    assert importance.is_screened
    assert importance.strongest[0].predictor == "cause"


def test_a_series_depends_on_its_own_neighbours():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"level": rng.normal(size=(30, 1)).repeat(10) + rng.normal(0, 0.05, 300), "luck": rng.random(300)}
    )
    table = with_blanks(table).assign(site=np.arange(300) // 10, day=np.arange(300) % 10)
    importance = importance_of(Imputer(effort="quick", group="site", time="day"), table, "level")
    assert importance.strongest[0].predictor is None
    assert importance.strongest[0].relative_change > 0.5
