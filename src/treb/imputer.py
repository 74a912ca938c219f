"""The scikit-learn transformer through which Python users reach treb."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from narwhals.dependencies import is_dask_dataframe
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from treb import engines, notices, results, saving
from treb.arrays import FloatArray
from treb.drawing import draw_tables
from treb.engines.protocol import Engine
from treb.errors import TrebError
from treb.filling import Blanks
from treb.large.sampling import Sample, Sampler
from treb.progress import progress_bar
from treb.rules.book import Rulebook, found_rules, stated_rules
from treb.settings import check_settings, seed_of
from treb.table.encoding import engine_inputs
from treb.table.keys import check_keys, check_max_gap, links_of
from treb.table.matching import check_declared, learn_schema, locate, read_cells
from treb.table.schema import Keys, Number, Schema, listed
from treb.table.tables import Table, open_table, result_table
from treb.training import Learned, Trainer
from treb.uncertainty.listing import list_blanks

if TYPE_CHECKING:
    from treb.report import Report


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fill the blanks in a pandas, Polars, Arrow, NumPy or Dask table, and give back the same type.

    Parameters
    ----------
    effort : "quick", "normal" or "best"
    strategy : "median" or "mean"
        Which fill a number gets. A category always gets its likeliest label.
    engine : "cells", "paper" or an engine object, which carries its own settings
    columns : dict, optional
        From a column's name to "number", "category", "ordered", "boolean", "date", `treb.Number(low, high)`,
        "input" (informs the others, never filled) or "ignore" (neither). The rest are inferred.
    na : list, or dict of lists by column, optional
        More values that mean blank, beside NaN and null.
    rules : list of str, optional
        What holds in every fill and draw, such as "start <= end", "total == a + b" or
        'packs is blank if smoker == "no"'.
    find_rules : bool
        Whether exact sums and blanks that do not apply are found in the table, and kept like stated rules.
    group : a column's name or a list of names, optional
        Rows with the same values there (a patient, a school) inform each other.
    time : a column's name, optional
        A number or a date. Rows learn from those before and after them, within each group. A list names
        a date and a time of day or a duration, which are added up.
    past_only : bool
        Whether a fill may read only earlier rows, as a backtest needs.
    max_gap : int, optional
        With `time`, a gap of more than this many blanks in a row stays blank.
    donors : bool
        Whether the model may keep rows of the table to fill from. Without them it can be shared.
    add_indicator : bool
        Whether to add `<name>_was_blank` for each filled column that had blanks when fitting.
    device : "auto", "cpu", "cuda" or "cuda:N"
    random_state : int, a NumPy generator, or None for a fresh seed
    verbose : bool or "auto"
        Whether to show a progress bar. "auto" shows one on a terminal.
    """

    def __init__(
        self,
        *,
        effort: str = "normal",
        strategy: str = "median",
        engine: str | Engine = "cells",
        columns: Mapping[Any, str | Number] | None = None,
        na: Iterable[Any] | Mapping[Any, Any] | None = None,
        rules: Sequence[str] | None = None,
        find_rules: bool = True,
        group: Any = None,
        time: Any = None,
        past_only: bool = False,
        max_gap: int | None = None,
        donors: bool = True,
        add_indicator: bool = False,
        device: str = "auto",
        random_state: int | np.random.Generator | np.random.RandomState | None = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.effort = effort
        self.strategy = strategy
        self.engine = engine
        self.columns = columns
        self.na = na
        self.rules = rules
        self.find_rules = find_rules
        self.group = group
        self.time = time
        self.past_only = past_only
        self.max_gap = max_gap
        self.donors = donors
        self.add_indicator = add_indicator
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the table `X`, or a bounded sample if it is a Dask DataFrame. `y` is ignored."""
        check_settings(self.get_params(deep=False))
        engine = self.engine
        if not isinstance(engine, Engine):
            engine = engines.create(engine, self.effort, self.donors)
        trainer = Trainer(engine, self.strategy, seed_of(self.random_state), self.device)
        sample = self._sample(X, engine, trainer.seed)
        table = open_table(sample.table if sample else X)
        keys = self._keys(table, engine)
        schema, cells = learn_schema(table, self.columns, self.na, keys, sample.scale if sample else 1)
        if taken := [name for name in self._indicators(schema).values() if name in table.names]:
            raise TrebError(f"add_indicator would add {listed(taken)}, which the table already has.")
        rules = stated_rules(self.rules, self.columns, schema)
        found = found_rules(schema, cells, rules) if self.find_rules else []
        rules += sample.upheld(found, schema, self.na) if sample else found
        notices.point_out_codes(schema)
        learned = trainer.train(schema, cells, self.verbose)
        if not self.donors and learned.model and learned.model.snapshot().donors:
            raise TrebError("donors is False, but the engine object keeps rows. Turn its own donors off.")
        errors = {row.column: row.error for row in learned.accuracy}
        return self._adopt(replace(learned, rulebook=Rulebook.of(rules, schema, cells, errors)))

    def transform(self, X: Any) -> Any:
        """A copy of `X` with its blanks filled, and its columns in fitted order. It is lazy if `X` is."""
        if not is_dask_dataframe(X):
            return self._filled(X, warns=True)
        if self._output_is_named_by_position():
            raise TrebError("set_output does not apply to a Dask DataFrame. Set it back to 'default'.")
        from treb.large.dask_frames import filled_lazily

        notices.point_out_unfilled(self.schema_, self._rulebook().rules, self.max_gap)
        return filled_lazily(X, self._filled, self.schema_, self.na)

    def cells(self, table: Any, level: float = 0.9) -> Any:
        """A table with a row for each blank: row (its position), column, and the value that fills it.

        A number has `lower` and `upper`, between which the truth lies with probability `level`. A label has
        the `probability` that it is right. A blank that is left has the `reason`. With `time`, `gap` counts
        the blanks in a row that it is one of.
        """
        if not isinstance(level, Real) or not 0 < float(level) < 1:
            raise TrebError(f"level must lie between 0 and 1, such as 0.9, not {level!r}.")
        opened = open_table(table)
        blanks, _ = self._blanks(opened, self.strategy)
        return result_table(list_blanks(blanks, self._learned, float(level)), opened.library)

    def draw(self, table: Any, m: int = 20, shift: Mapping[Any, float] | None = None) -> list[Any]:
        """`m` completed copies of `table`, whose fills vary as much as they are uncertain, for `treb.pool`.

        `shift` adds an amount to every drawn value of the named number columns, to see how far a conclusion
        rests on the blanks being like the given cells.
        """
        if not isinstance(m, Integral) or m < 1:
            raise TrebError(f"m must be a whole number from 1, not {m!r}.")
        opened = open_table(table)
        blanks, positions = self._blanks(opened, "median")
        seed = seed_of(self.random_state)
        with progress_bar(self.verbose, "Drawing tables") as progress:
            draws = draw_tables(blanks, self._learned.model, int(m), shift, seed, progress)
        notices.point_out_leftovers(blanks, draws[0])
        order = sorted(positions.values())
        return [self._completed(opened, order, positions, blanks, fills) for fills in draws]

    def report(self, table: Any) -> "Report":
        """A page on the fills of `table` and how far to trust them, to show in a notebook or to `save`."""
        from treb.report import report_of

        return report_of(self, table)

    @property
    def schema_(self) -> Schema:
        """Everything that was decided about each column."""
        check_is_fitted(self)
        return self._learned.schema

    @property
    def columns_(self) -> Any:
        """A table of each column's kind, its blanks when fitting, and the reason for that kind."""
        return results.columns(self.schema_)

    @property
    def accuracy_(self) -> Any:
        """A table of each predicted column's error on held-out cells, beside a median or mode fill's.

        `coverage` is the share of a number's held-out cells that their 90% intervals took in.
        """
        return results.accuracy(self.schema_, self._learned.accuracy)

    @property
    def rules_(self) -> Any:
        """A table of each rule in force, and its source: "stated", "found" or "bounds"."""
        return results.rules(self.schema_, self._rulebook().rules)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        names = super().get_feature_names_out(input_features)
        indicators = self._indicators(self.schema_)
        pairs = zip(names, self.schema_.columns, strict=True)
        return np.array([*names, *(f"{name}_was_blank" for name, c in pairs if c.name in indicators)], object)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model, for `treb.load`. Unless `donors` is False, it holds rows of the table."""
        check_is_fitted(self)
        saving.save(Path(path), self.get_params(deep=False), self._learned)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _keys(self, table: Table, engine: Engine) -> Keys:
        keys = check_keys(self.group, self.time, self.past_only, table.names)
        if (keys.group or keys.time) and engine.name != "cells":
            raise TrebError(f"group and time need the cells engine, not {engine.name!r}.")
        check_max_gap(self.max_gap, keys)
        return keys

    def _sample(self, X: Any, engine: Engine, seed: int) -> Sample | None:
        """None for a table in memory. The settings are checked before any of a Dask frame is computed."""
        if not is_dask_dataframe(X):
            return X if isinstance(X, Sample) else None
        from treb.large.dask_frames import DaskParts

        columns = open_table(X._meta)
        declared, keys = check_declared(columns, self.columns, self.na), self._keys(columns, engine)
        return Sampler(columns.names, declared, keys, seed, self.na).draw(DaskParts(X))

    def _filled(self, X: Any, warns: bool = False) -> Any:
        table = open_table(X)
        blanks, positions = self._blanks(table, self.strategy, self._output_is_named_by_position())
        fills = blanks.fills(self._learned.model)
        if warns:
            notices.point_out_leftovers(blanks, fills)
        return self._completed(table, list(positions.values()), positions, blanks, fills)

    def _blanks(
        self, table: Table, strategy: str, need_ignored: bool = False
    ) -> tuple[Blanks, dict[Hashable, int]]:
        """The table's blanks, and where it has each fitted column."""
        schema = self.schema_
        check_settings(self.get_params(deep=False))  # some may be changed after fitting
        positions = locate(schema, table, need_ignored)
        cells = read_cells(table, positions, self.na)
        values, links = engine_inputs(schema, cells, table.rows), links_of(schema, cells, table.rows)
        max_gap = check_max_gap(self.max_gap, schema.keys)
        return Blanks(schema, cells, values, links, strategy, max_gap, self._rulebook()), positions

    def _rulebook(self) -> Rulebook:
        return self._learned.rulebook if self.find_rules else self._learned.rulebook.without_found()

    def _completed(
        self,
        table: Table,
        order: Sequence[int],
        positions: Mapping[Hashable, int],
        blanks: Blanks,
        fills: Mapping[Hashable, FloatArray],
    ) -> Any:
        patches = {positions[name]: patch for name, patch in blanks.patches(fills).items()}
        indicators = self._indicators(blanks.schema)
        return table.rebuilt(
            order, patches, {indicators[name]: blanks.cells[name].blank for name in indicators}
        )

    def _output_is_named_by_position(self) -> bool:
        chosen = getattr(self, "_sklearn_output_config", {})  # what `set_output` stores
        return bool(chosen.get("transform", get_config()["transform_output"]) != "default")

    def _indicators(self, schema: Schema) -> dict[Hashable, str]:
        marked = [column.name for column in schema.columns if column.filled and column.blanks]
        return {name: f"{name}_was_blank" for name in marked if self.add_indicator}

    def _adopt(self, learned: Learned) -> Self:
        self._learned = learned
        names = [column.name for column in learned.schema.columns]
        self.n_features_in_ = len(names)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)
        return self


def load(path: str | PathLike[str], device: str = "auto") -> Imputer:
    """Read a model that `Imputer.save` or `treb fit` wrote. No code in the file is run."""
    settings, learned = saving.load(Path(path), device)
    return Imputer(**settings, device=device)._adopt(learned)


def blanks_of(imputer: Imputer, table: Any) -> Blanks:
    """What a fitted imputer makes of a table's blanks, before its engine is asked."""
    return imputer._blanks(open_table(table), imputer.strategy)[0]


def learned_by(imputer: Imputer) -> Learned:
    """All that a fitted imputer knows."""
    check_is_fitted(imputer)
    return imputer._learned


def filled_quietly(imputer: Imputer, table: Any) -> Any:
    """As `transform`, with no warning, which on a worker would put the table's entries in its log."""
    return imputer._filled(table)
