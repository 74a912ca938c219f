"""An instant engine behind the real protocol, and small tables in each frame library."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import treb
from treb.api import evaluate_job
from treb.engines.exclusion import with_exclusions
from treb.engines.forecast import Forecast
from treb.engines.protocol import NOT_HELD_OUT, Fitted, HoldOut, RowByRow, Snapshot, asking_for
from treb.engines.rarity import replace_rare_numbers
from treb.pipeline.job import Job
from treb.report import Subject
from treb.result import Result

NEIGHBOURS = 5
LIBRARIES = ("pandas", "pandas-nullable", "pandas-arrow", "polars", "arrow")


@dataclass
class SimpleModel:
    """Forecasts a cell by the values of the nearest rows that have it, comparing numbers by rank."""

    rows: np.ndarray
    is_label: np.ndarray
    donors: bool = True

    def hindcast(self, values, column):
        return self.forecast(*asking_for(values, column), skip=1)[column]

    def forecast(self, values, wanted, skip=0):
        assert not np.isinf(values).any()
        assert np.isnan(values[wanted]).all()
        known, asked = self._ranks(self.rows), self._ranks(values)
        forecasts = {}
        for column in np.flatnonzero(wanted.any(axis=0)).tolist():
            has_it = ~np.isnan(self.rows[:, column])
            nearest = [self._nearest(row, known[has_it], skip) for row in asked[wanted[:, column]]]
            forecasts[column] = Forecast.of(self.rows[has_it, column][nearest], np.ones(NEIGHBOURS))
        return forecasts

    def snapshot(self):
        weights, rows = {"is_label": self.is_label}, {"rows": self.rows}
        return Snapshot({}, weights, rows) if self.donors else Snapshot({}, weights | rows)

    @classmethod
    def restore(cls, snapshot, device="auto"):
        return cls(**snapshot.weights, **snapshot.donors, donors=bool(snapshot.donors))

    def _ranks(self, values):
        ranks = values.copy()
        for column in np.flatnonzero(~self.is_label):
            given = np.sort(self.rows[~np.isnan(self.rows[:, column]), column])
            ranks[:, column] = np.searchsorted(given, values[:, column]) / len(given)
        return np.where(np.isnan(values), np.nan, ranks)

    def _nearest(self, row, known, skip):
        distance = np.nan_to_num(np.abs(known - row).clip(max=1), nan=0.4).sum(axis=1)
        return np.resize(distance.argsort(kind="stable"), skip + NEIGHBOURS)[skip:]


@dataclass(frozen=True)
class SimpleEngine:
    """Without donors it keeps only each column's middle value."""

    donors: bool = True
    name = "simple"

    def hold_out(self, rows, columns):
        return HoldOut(members=1, share=0.15)

    def fit(self, training):
        assert not np.isinf(training.values).any()
        held_out = training.held_out_by != NOT_HELD_OUT
        visible = np.where(held_out, np.nan, training.values)
        is_label = np.array([variable.labels > 0 for variable in training.variables])
        reader = with_exclusions(
            partial(RowByRow, self._model(visible, is_label)), visible, training.excluded
        )
        forecasts = reader.forecast(np.arange(len(visible)), held_out)
        training.progress(1.0)
        shareable = (
            self._shareable(visible, held_out, is_label, training.entities) if training.sharing else None
        )
        return Fitted(self._model(training.values, is_label), forecasts, shareable)

    def _shareable(self, visible, held_out, is_label, entities):
        middles = np.nanquantile(visible, 0.5, axis=0, method="lower")
        for column in np.flatnonzero(~is_label):
            middles[column] = replace_rare_numbers(middles[[column]], visible[:, column], entities)[0]
        model = SimpleModel(middles[None], is_label, donors=False)
        return Fitted(model, model.forecast(visible, held_out))

    def _model(self, values, is_label):
        rows = values if self.donors else np.nanquantile(values, [0.5], axis=0, method="lower")
        return SimpleModel(rows, is_label, self.donors)


def use_simple_engine(monkeypatch):
    """Make every engine name stand for the simple engine."""
    monkeypatch.setattr("treb.engines.create", lambda name, effort, donors: SimpleEngine(donors))
    monkeypatch.setattr(
        "treb.engines.restore", lambda name, snapshot, device="auto": SimpleModel.restore(snapshot)
    )


def visits(patients=60, each=6):
    """Patients who come back, in shuffled rows. `each` is a number of visits, or one for each patient."""
    rng = np.random.default_rng(0)
    days = rng.choice(22_000, patients, replace=False)
    people = pd.DataFrame(
        {
            "date_of_birth": pd.Timestamp("1940-01-01") + pd.to_timedelta(days, "D"),
            "postcode": rng.choice(np.arange(10_001, 99_999), patients, replace=False),
            "income": rng.choice(np.arange(20_000, 90_000), patients, replace=False) + 0.37,
            "diagnosis": ["Voynich fever", *np.resize(["asthma", "gout"], patients - 1)],
        }
    )
    table = people.loc[people.index.repeat(each)].reset_index(names="patient_id")
    table["pressure"] = rng.normal(125, 12, len(table)).round()
    return table.sample(frac=1, random_state=0).reset_index(drop=True)


def simple_imputer(**settings):
    return treb.Imputer(engine=SimpleEngine(), **settings)


def evaluation_of(table, imputer, setup):
    return evaluate_job(Job(table, **imputer.get_params(deep=False)), setup, None)


def subject_of(imputer, table):
    """What a fitted imputer's report on the table is about."""
    result = Result(Job(table, imputer))
    return Subject(result.filler.blanks, result.filler.fills)


def convert(table, library):
    """An Arrow table, or a dict of its columns, as a frame of one of the LIBRARIES."""
    table = pa.table(table)
    match library:
        case "pandas":
            return table.to_pandas()
        case "pandas-nullable":
            return table.to_pandas(types_mapper=_nullable_dtype)
        case "pandas-arrow":
            return table.to_pandas(types_mapper=pd.ArrowDtype)
        case "polars":
            return pl.DataFrame({name: _polars_series(table[name]) for name in table.column_names})
    return table


def as_lists(table):
    """A frame's cells as Python values, by column, with None for each blank."""
    if isinstance(table, pd.DataFrame):
        columns = {name: table[name].tolist() for name in table}
    else:
        columns = table.to_pydict() if isinstance(table, pa.Table) else table.to_dict(as_series=False)
    return {
        name: [None if pd.isna(cell) is True else cell for cell in cells] for name, cells in columns.items()
    }


def dtypes(table):
    return table.schema if isinstance(table, pa.Table) else list(table.dtypes)


def animals(rows=80, blank_share=0.15, seed=0):
    """An Arrow table in which each column tells much about the others."""
    rng = np.random.default_rng(seed)
    group = np.arange(rows) % 3
    weight = 5 + 10 * group + rng.random(rows)

    def column(values):
        return pa.array(values, mask=rng.random(rows) < blank_share)

    sizes = pa.DictionaryArray.from_arrays(column(group), ["small", "medium", "large"], ordered=True)
    return pa.table(
        {
            "species": column(np.array(["cat", "dog", "pig"])[group]),
            "weight": column(weight.round(1)),
            "height": column((4 * weight).astype(int)),
            "size": sizes,
            "barks": column(group == 1),
        }
    )


def twins(blank_rows=0, rows=400):
    """Two columns that tell each other and go blank together, and a third that hints at them."""
    x, near, far = np.random.default_rng(0).normal(size=(3, rows))
    table = pd.DataFrame({"x": x, "twin": x + near / 20, "hint": x + far / 2}).round(3)
    table.iloc[:blank_rows, :2] = np.nan
    return table


def _nullable_dtype(arrow_type):
    if pa.types.is_string(arrow_type):
        return pd.StringDtype()
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or arrow_type == pa.bool_():
        return pd.array(np.array([], arrow_type.to_pandas_dtype())).dtype
    return None


def _polars_series(column):
    if pa.types.is_dictionary(column.type) and column.type.ordered:
        return pl.Series(column.to_pylist(), dtype=pl.Enum(column.combine_chunks().dictionary.to_pylist()))
    return pl.Series(column)
