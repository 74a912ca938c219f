"""Rows that the imputer was not fitted on."""

import warnings
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import treb
from tests.support import animals, as_lists, convert, dtypes, simple_imputer

DOG = {"species": "dog", "weight": 15.5, "height": 62, "size": "medium", "barks": True}
PIG = {"species": "pig", "weight": 25.5, "height": 102, "size": "large", "barks": False}


def rows(*changed):
    """A dog for each dict of changes, with the dtypes that Arrow guesses."""
    return pa.Table.from_pylist([DOG | changes for changes in changed])


@pytest.fixture(scope="module")
def imputer():
    return simple_imputer().fit(animals(blank_share=0))


class TestEachEngine:
    def test_fills_a_single_row_with_any_one_blank(self, fitted):
        for name in DOG:
            [filled] = fitted.transform(rows({name: None})).to_pylist()
            assert filled | {name: DOG[name]} == DOG
            assert type(filled[name]) is type(DOG[name])

    def test_fills_an_all_blank_row(self, fitted):
        [filled] = fitted.transform(rows(dict.fromkeys(DOG))).to_pylist()
        assert filled["species"] in ("cat", "dog", "pig")
        assert 0 <= filled["weight"] < 40
        assert None not in filled.values()

    def test_an_unseen_label_stays_and_counts_as_a_blank(self, fitted):
        new = rows({"species": "yak", "weight": None}, {"species": None, "weight": None})
        with pytest.warns(treb.TrebWarning, match=r"'yak' \(1\) in species"):
            unseen, blank = fitted.transform(new).to_pylist()
        assert unseen["species"] == "yak"
        assert unseen["weight"] == pytest.approx(blank["weight"], abs=0.5)  # which agrees with its species

    def test_values_far_outside_the_fitted_range(self, fitted):
        weights = [1e300, -1e300, np.inf]
        with pytest.warns(treb.TrebWarning, match="far from all the other values"):
            filled = as_lists(fitted.transform(rows(*({"weight": each, "height": None} for each in weights))))
        assert filled["weight"] == weights
        assert all(height >= 0 for height in filled["height"])


@pytest.mark.parametrize("name", DOG)
def test_a_column_that_had_no_blanks_is_filled_from_the_row(imputer, library, name):
    filled = as_lists(imputer.transform(convert(rows({name: None}), library)))
    assert filled[name] == [pytest.approx(DOG[name], abs=0.5)]


@pytest.mark.parametrize(
    "blank",
    [
        pd.DataFrame({name: [np.nan] for name in DOG}),
        pd.DataFrame({name: [None] for name in DOG}),
        pd.DataFrame({name: [None] for name in DOG}).astype("category"),
        pl.DataFrame({name: pl.Series([None], dtype=pl.String) for name in DOG}),
    ],
)
def test_an_all_blank_row_of_any_dtype(imputer, blank):
    assert as_lists(imputer.transform(blank)) == as_lists(imputer.transform(rows(dict.fromkeys(DOG))))


def test_no_rows(imputer, library):
    empty = convert(animals().slice(0, 0), library)
    filled = imputer.transform(empty)
    assert len(filled) == 0
    assert dtypes(filled) == dtypes(empty)


def test_reordered_columns_come_back_in_fitted_order(imputer, library):
    reordered = animals().select(list(DOG)[::-1])
    filled = as_lists(imputer.transform(convert(reordered, library)))
    assert list(filled.items()) == list(as_lists(imputer.transform(animals())).items())


def test_a_missing_or_extra_column_is_named(imputer):
    with pytest.raises(treb.TrebError, match=r"lacks.*'height'"):
        imputer.transform(animals().drop_columns("height"))
    with pytest.raises(treb.TrebError, match=r"not fitted on: 'legs'"):
        imputer.transform(rows({"legs": 4}))


def test_an_ignored_column_is_optional():
    imputer = simple_imputer(columns={"height": "ignore"}).fit(animals(blank_share=0))
    assert imputer.transform(rows({})).column_names == list(DOG)
    assert "height" not in imputer.transform(rows({}).drop_columns("height")).column_names


def test_categoricals_are_matched_by_label(imputer, library):
    species = pa.DictionaryArray.from_arrays([0, 2, None], ["pig", "yak", "dog"])
    blanks = dict.fromkeys(DOG)
    new = rows(blanks, blanks, {}).set_column(0, "species", species)
    table = convert(new, library)
    filled = imputer.transform(table)
    assert as_lists(filled)["size"] == ["large", "medium", "medium"]
    assert as_lists(filled)["species"] == ["pig", "dog", "dog"]
    assert (
        filled["species"].type == species.type
        if library == "arrow"
        else dtypes(filled)[0] == dtypes(table)[0]
    )


def test_a_categorical_gains_a_filled_label_that_it_lacks(imputer, library):
    size = pa.DictionaryArray.from_arrays([1, None], ["small", "large"], ordered=True)
    filled = imputer.transform(convert(rows(PIG, {}).set_column(3, "size", size), library))
    assert as_lists(filled)["size"] == ["large", "medium"]
    refitted = simple_imputer().fit(filled).schema_.columns[3]
    assert (refitted.kind, refitted.labels) == ("ordered", ("small", "medium", "large"))


def test_rows_are_read_by_the_fitted_kinds():
    table = {
        "zip": ["02134", "94110"] * 6,
        "rent": [1.5, 3.5] * 6,
        "day": [date(2024, 1, 1), date(2024, 1, 9)] * 6,
    }
    imputer = simple_imputer().fit(pa.table(table))
    new = pa.table({"zip": [2134, 94110, None], "rent": [None, None, "3.5"], "day": ["2024-01-05"] * 3})
    assert as_lists(imputer.transform(new)) == as_lists(new) | {
        "zip": [2134, 94110, 94110],
        "rent": ["1.5", "3.5", "3.5"],
    }


def test_booleans_may_come_as_numbers(imputer):
    new = rows(dict.fromkeys(DOG) | {"barks": 1}, {"barks": None})
    assert as_lists(imputer.transform(new))["species"] == ["dog", "dog"]
    assert as_lists(imputer.transform(new))["barks"] == [1, 1]


def test_fills_fit_a_narrower_dtype():
    imputer = simple_imputer().fit(
        pa.table({"a": [1.5, 2.5] * 6, "b": np.tile([300.5, 0.6], 6) + np.arange(12) / 100})
    )
    filled = imputer.transform(pa.table({"a": [1.5, 2.5, 2.5], "b": pa.array([None, None, 3], pa.uint8())}))
    assert filled["b"].to_pylist() == [255, 1, 3]


@pytest.mark.parametrize(("labels", "kind"), [(["x", "y"], pa.float64()), ([300, 400], pa.int8())])
def test_a_dtype_that_cannot_hold_the_label_is_an_error(labels, kind):
    imputer = simple_imputer(columns={"code": "category"}).fit(pa.table({"code": labels * 3}))
    with pytest.raises(treb.TrebError, match=r"'code'.*cannot hold"):
        imputer.transform(pa.table({"code": pa.array([1, None], kind)}))


def test_text_in_a_number_column_stays_and_is_pointed_out(imputer):
    with pytest.warns(treb.TrebWarning, match=r"'heavy' \(1\) in weight"):
        filled = imputer.transform(rows({"weight": "heavy", "species": None}))
    assert filled.to_pylist() == [DOG | {"weight": "heavy"}]


def test_arrays_and_frames_are_matched_by_position():
    table = animals().select(["weight", "height"]).to_pandas()
    from_frame, from_array = simple_imputer().fit(table), simple_imputer().fit(table.to_numpy())
    np.testing.assert_array_equal(from_frame.transform(table.to_numpy()), from_frame.transform(table))
    pd.testing.assert_frame_equal(from_array.transform(table), from_frame.transform(table))
    with pytest.raises(treb.TrebError, match="1 features"):
        from_frame.transform(table.to_numpy()[:, :1])


def test_a_guessed_key_does_not_turn_what_it_looks_up_into_the_rarer_label():
    rng = np.random.default_rng(0)
    breed = rng.choice(["tabby", *(f"dog {i}" for i in range(8))], 900, p=[0.28, *[0.09] * 8])
    table = pd.DataFrame({"breed": breed, "species": np.where(breed == "tabby", "cat", "dog")})
    table["street"] = rng.choice(["north", "south"], 900)
    imputer = treb.Imputer(effort="quick").fit(table)
    assert imputer.rules_.rule.tolist() == ["species is looked up from breed"]
    with warnings.catch_warnings(action="ignore", category=treb.TrebWarning):
        cells = imputer.cells(table[:50].assign(breed=None, species=None)).set_index("column")
    assert cells.value["breed"].str.startswith("dog").all()
    assert set(cells.value["species"]) == {"dog"}
    assert cells.probability["species"].mean() == pytest.approx(0.72, abs=0.08)
