import pickle

import numpy as np
import pandas as pd
import pytest

import treb
from tests.analysis.test_against_mice import completed_tables
from tests.support import LIBRARIES, animals, convert, simple_imputer


def test_a_worked_example():
    tables = [
        pd.DataFrame({"arm": list("aaabbb"), "age": [10, 20, age, 1, 2, 3], "sex": ["f", "m", sex, *"fff"]})
        for age, sex in ((30, "f"), (60, "m"))
    ]
    found = treb.describe(tables, by="arm")
    assert list(found) == ["column", "label", "arm", "n", "blanks", "mean", "sd", "share", "std_error"]
    age, other_age, women, *_ = found.itertuples()
    # Variances 100 and 700; means 20 and 30, whose variance of 50 counts one and a half times.
    assert (age.n, age.blanks, age.mean, age.sd) == (3, 1, 25, 20)
    assert age.std_error == pytest.approx((400 / 3 + 75) ** 0.5)
    assert (other_age.arm, other_age.blanks, other_age.mean, other_age.sd) == ("b", 0, 2, 1)
    assert (women.label, women.arm, women.share, women.blanks) == ("f", "a", 0.5, 1)


@pytest.mark.parametrize("library", LIBRARIES)
def test_drawn_tables_know_their_blanks_and_their_labels_order(library):
    table = convert(source := animals(), library)
    found = treb.describe(simple_imputer().fit(table).draw(table, 3))
    blanks = dict(zip(found.column, found.blanks, strict=True))
    assert blanks == {name: source[name].null_count for name in source.column_names}
    assert found.label[found.column == "size"].tolist() == ["small", "medium", "large"]
    assert found.groupby("column").share.sum()[["species", "size", "barks"]].tolist() == pytest.approx(
        [1] * 3
    )


def test_a_group_may_itself_be_drawn_and_tables_may_be_changed():
    table = animals().to_pandas()
    tables = simple_imputer().fit(table).draw(table, 3)
    for each in tables:
        each["heavy"] = each.weight > 15
    found = treb.describe(tables, by="species")
    weights = found[found.column == "weight"]
    assert weights["mean"].tolist() == pytest.approx(
        np.mean([t.groupby("species").weight.mean() for t in tables], axis=0)
    )
    assert "heavy" in set(found.column)
    assert type(pickle.loads(pickle.dumps(tables))) is list


def test_what_cannot_be_described_is_explained():
    table = pd.DataFrame({"x": [1, 2, 3]})
    for tables, by, message in [
        (table, None, "list of completed tables"),
        ([table], None, "at least 2"),
        ([table, table[1:]], None, "equally many rows"),
        ([table, table], "arm", "no such column"),
    ]:
        with pytest.raises(treb.TrebError, match=message):
            treb.describe(tables, by)


def test_by_may_name_an_index_level():
    index = pd.Index(["a", "a", "b", "b"], name="arm")
    tables = [pd.DataFrame({"age": [30, 40, 50, age]}, index) for age in (60, 80)]
    assert treb.describe(tables, by="arm")[["arm", "mean"]].to_numpy().tolist() == [["a", 35], ["b", 60]]


def test_weights_give_the_figures_of_r_survey():
    """From MIcombine of svymean and svyvar, on svydesign(ids = ~1, weights = ~w)."""
    tables = [table.assign(w=1 + np.arange(60) % 7 * 1.5) for table in completed_tables()]
    found = treb.describe(tables, weights="w").set_index("column")
    assert "w" not in found.index
    y, site = found.loc["y"], found.loc["site"].iloc[0]
    assert (y.n, y["mean"], y.sd, y.std_error) == pytest.approx((60, 0.2746028, 1.034499, 0.1600001))
    assert (site.share, site.std_error) == pytest.approx((0.3380062, 0.07083499))
    by_site = treb.describe(tables, by="site", weights="w").query("column == 'y'")
    assert by_site["mean"].tolist() == pytest.approx([0.1366129, -0.00738972, 0.7025185])


def test_a_row_without_weight_is_left_out():
    tables = [pd.DataFrame({"x": [1, 2, x, 50], "w": [3, 3, 3, 0]}) for x in (3, 4)]
    expected = treb.describe([table[["x"]][:3] for table in tables])
    pd.testing.assert_frame_equal(treb.describe(tables, weights="w"), expected)


@pytest.mark.parametrize("weights", [[1, None, 2], [1, -1, 2], [0, 0, 0], list("abc")])
def test_weights_that_are_no_weights_are_refused(weights):
    with pytest.raises(treb.TrebError, match="`weights` names 'w'"):
        treb.describe([pd.DataFrame({"x": [1, 2, 3], "w": weights})] * 2, weights="w")
