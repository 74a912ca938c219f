import numpy as np
import pandas as pd
import pytest

import treb
from tests.support import animals, as_lists, convert, simple_imputer


def test_each_blank_is_listed_with_the_fill_that_transform_gives(fitted):
    table = animals().to_pandas()
    cells, filled = fitted.cells(table), fitted.transform(table)
    rows, columns = table.isna().to_numpy().nonzero()
    assert list(cells) == ["row", "column", "value", "lower", "upper", "probability", "reason", "how"]
    assert (cells.row.tolist(), cells.column.tolist()) == (rows.tolist(), table.columns[columns].tolist())
    assert cells.value.tolist() == filled.to_numpy()[rows, columns].tolist()
    is_number = cells.column.isin(["weight", "height"])
    numbers, labels = cells[is_number], cells[~is_number]
    assert ((numbers.lower <= numbers.value) & (numbers.value <= numbers.upper)).all()
    assert labels.probability.between(0, 1).all()
    assert numbers.probability.isna().all()
    assert labels.lower.isna().all()


def test_a_higher_level_never_narrows_an_interval(fitted):
    narrow, wide = (
        fitted.cells(animals().to_pandas(), level).dropna(subset="lower") for level in (0.5, 0.95)
    )
    assert ((wide.lower <= narrow.lower) & (narrow.upper <= wide.upper)).all()
    assert (wide.upper - wide.lower).mean() > (narrow.upper - narrow.lower).mean()


def test_the_list_is_a_frame_of_the_tables_library_and_says_why_a_blank_is_left(library):
    table = convert(
        {"x": [1.5, None, 2.5, 3.0], "z": [1.0, 2.5, 3.5, 4.5], "id": ["a", "b", "c", None]}, library
    )
    imputer = simple_imputer(columns={"id": "ignore"}).fit(table)
    cells = imputer.cells(table)
    assert type(cells) is type(table)
    assert as_lists(cells)["reason"] == [None, "ignored: declared"]
    assert as_lists(cells)["value"][1] is None
    assert len(imputer.cells(table[:1])) == 0


@pytest.mark.parametrize("level", [0, 1, 90, "high", float("nan")])
def test_a_level_must_be_a_probability(level):
    with pytest.raises(treb.TrebError, match="between 0 and 1"):
        simple_imputer().fit(animals()).cells(animals(), level)


def test_intervals_cover_and_are_wider_where_the_noise_is():
    rng = np.random.default_rng(0)
    x = rng.random(2400)
    truth = pd.DataFrame({"x": x, "y": 3 * x + (0.1 + x) * rng.standard_normal(2400)})
    holed = truth.assign(y=truth.y.mask(rng.random(2400) < 0.3))
    imputer = treb.Imputer(effort="quick").fit(holed)
    cells = imputer.cells(holed).set_index("row")
    assert 0.85 < truth.y[cells.index].between(cells.lower, cells.upper).mean() < 0.95
    assert 0.85 < imputer.accuracy_.coverage[1] < 0.95
    width = cells.upper - cells.lower
    assert width[x[cells.index] > 0.8].mean() > 2 * width[x[cells.index] < 0.2].mean()


def test_an_empty_list_can_be_searched_like_any_other():
    table = pd.DataFrame({"x": [1.5, 2.5, 4.0]})
    imputer = simple_imputer().fit(table)
    assert imputer.cells(table).reason.str.contains("gap").empty
    assert imputer.rules_.rule.str.contains("==").empty


def test_draws_hold_only_their_values_apart():
    first, second = simple_imputer().fit(animals()).draw(animals(), 2).draws.fills
    own, shared = first.columns["weight"], second.columns["weight"]
    assert [name for name, array in vars(own).items() if array is not getattr(shared, name)] == ["value"]
