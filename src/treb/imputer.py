"""The scikit-learn transformer through which Python users reach treb."""

import zlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from narwhals.dependencies import is_dask_dataframe
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from treb.errors import TrebError, warn
from treb.model import fitting, notices, saving
from treb.model.blanks import Blanks, plan_blanks
from treb.model.draws import Tables, check_copies_fit, draw
from treb.model.estimates import fill_blanks
from treb.model.fills import FillCounts, Fills, completed_table
from treb.pipeline.datasets import Purpose, open_frame
from treb.pipeline.listing import cells_table
from treb.pipeline.records import Records, open_new_rows
from treb.settings import DEFAULT_LEVEL, SETTING_NAMES, Parameters, Scenario, Settings, check_level
from treb.table.keys import find_absent_rows
from treb.table.schema import Schema
from treb.table.tables import Table, as_frame, make_rereadable
from treb.table.typed import read_new_rows
from treb.util.notice import Notice, NoticeKind, warn_of

if TYPE_CHECKING:
    from treb.report import Report


class Imputer(Parameters, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learn a pandas, Polars, Arrow, NumPy or Dask table once, and fill the blanks in any rows like it.

    It is a scikit-learn transformer. To complete just one table or file, use `treb.impute`, which takes the
    same settings. All are keywords. `strategy`, `only`, `find_rules`, `structural` and `max_gap` can be
    changed after fitting.

    Parameters
    ----------
    effort : "quick", "normal" or "best"
        How long to train.
    strategy : "median" or "mean"
        A number's fill, with the least absolute or squared error. A category gets its likeliest label.
    engine : "cells", "wide", "paper" or an engine object, which carries its own settings
        "cells" hands a table with more columns than rows over to "wide".
    columns : dict, optional
        From a column's name to "number", "category", "ordered", "boolean", "date", `treb.Number(low, high)`,
        a list of labels in order, "input" (informs the others, never filled) or "ignore" (neither). The
        rest are inferred.
    only : a column's name or a list of names, optional
        The columns to fill. The others still inform them.
    na : list, or dict of lists by column, optional
        More values that mean blank, beside NaN and null: [-200], or {"age": [999]}.
    decimal : "." or ",", optional
        The decimal mark of numbers that are written as text, where 1,234 could be either.
    day_first : bool, optional
        Whether the day comes first in dates that are written as text, where 01/02/2024 could be either.
    rules : list of str, optional
        What holds in every fill and draw, such as "start <= end", "total == a + b" or
        'packs is blank if smoker == "no"'.
    find_rules : bool
        Whether equations, lookups and blanks that do not apply are found, and kept like stated rules.
    structural : "leave", "fill" or a dict of those by column, optional
        What to do with blanks in rows unlike any where the column is observed. Unset, a single fill leaves
        them, and draws stop to ask.
    censored : "leave" or "fill"
        Whether a single fill replaces entries such as <5. They are learned from as intervals either way, and
        draws always draw them.
    by : a column's name, optional
        Each of its labels, such as a trial's arms, gets a model of its own.
    exclude : dict, optional
        From a column's name to the columns that are not used to predict it.
    group : the name of a column or an index level, or a list of names, optional
        Rows with the same values there (a patient, a school) inform each other.
    time : the name of a column or an index level, optional
        A number or a date. Rows learn from those before and after them, within each group. A list names
        a date and a time of day or a duration, which are added up.
    find_links : bool
        Whether groups and an order of the rows are found and used, as `treb.impute` does. A row's fill then
        depends on the other rows in the call.
    past_only : bool
        Whether a fill may read only earlier rows, as a backtest needs.
    max_gap : int, optional
        With `time`, a gap of more than this many blanks in a row stays blank.
    donors : bool
        Whether fills may use rows and rare values of the table. Without them, `save` writes one file.
    add_indicator : bool
        Whether to add `<name>_was_blank` for each filled column that had blanks when fitting.
    complete : bool
        Whether no blank survives `transform`, as the next step of a pipeline may need. What would be left
        becomes the label "missing", an unticked box, or a number near the column's median.
    device : "auto", "cpu", "cuda" or "cuda:N"
    random_state : int, a NumPy generator, or None for a fresh seed
        One seed on one machine gives one answer.
    verbose : bool or "auto"
        Whether to show a progress bar. "auto" shows one on a terminal or in a notebook.

    Examples
    --------
    >>> import pandas as pd, treb
    >>> history = pd.DataFrame({"animal": ["cat", "cow"] * 30, "kg": [4, 600] * 30})
    >>> imputer = treb.Imputer(effort="quick").fit(history)
    >>> imputer.transform(pd.DataFrame({"animal": ["cow"], "kg": [None]}))
      animal   kg
    0    cow  600
    """

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the table `X`, or a bounded sample if it is a Dask DataFrame. `y` is ignored."""
        settings = self._settings()
        dataset = open_frame(X, Purpose(settings, for_new_rows=True))
        self.model_ = dataset.fit_for_new_rows()
        table, schema = dataset.table, dataset.schema
        suspects = notices.about_suspect_values(table, schema)
        self._warned_of = set(map(_checksum, suspects))
        unused_links = None if dataset.sample else fitting.unused_links(table, schema, settings)
        weak = notices.about_weak_fills(table, self.model_, self.model_.columns_with_fills)
        warn_of([*suspects, *notices.about_unused_links(unused_links), *weak])
        return self

    def transform(self, X: Any) -> Any:
        """Return a copy of `X` with its blanks filled and its columns in fitted order, lazy if `X` is.

        A frame's columns are matched by name, and a missing or extra one is an error. An unseen label stays,
        with a warning. A dict is one row and gives a dict, in which an absent key is a blank. A list of dicts
        gives a list.
        """
        if is_dask_dataframe(X):
            return self._transform_lazily(X)
        table = open_new_rows(X, self.schema_)
        library = self._output_library()
        if library and isinstance(table, Records):
            raise TrebError("set_output does not apply to dicts. Set it back to 'default'.")
        # With `set_output`, scikit-learn names the columns by position, so none may be absent.
        blanks = self._plan_blanks(table, need_ignored=library is not None)
        fills = fill_blanks(blanks)
        new_notices = self._notices(blanks, fills)
        if self.complete:
            new_notices = [notice for notice in new_notices if notice.kind is not NoticeKind.LEFT_BLANK]
        warn_of(new_notices)
        filled = completed_table(table, blanks, fills, in_fitted_order=True)
        return filled if library is None else as_frame(filled, library)

    def fit_transform(self, X: Any, y: object = None) -> Any:
        """Learn `X` and fill it. A stream or a query is read only once."""
        X = make_rereadable(X)
        return self.fit(X).transform(X)

    def cells(self, table: Any, level: float = DEFAULT_LEVEL) -> Any:
        """Return a table with a row for each blank of `table`, as `Result.cells` does."""
        level = check_level(level)
        opened = open_new_rows(table, self.schema_)
        return cells_table([(opened, fill_blanks(self._plan_blanks(opened), level))], opened.library)

    def draw(
        self,
        table: Any,
        m: int = 20,
        shift: Mapping[Any, Any] | None = None,
        *,
        shift_if: str | None = None,
        reference: Mapping[Any, Any] | None = None,
    ) -> list[Any]:
        """Return `m` completed copies of `table`, as `Result.draw` does.

        Draw a table in one call. Separate calls with one seed reuse the same random numbers.
        """
        opened = open_new_rows(table, self.schema_)
        blanks = self._plan_blanks(opened)
        check_copies_fit(blanks, m, opened.library)
        draws = draw(blanks, m, Scenario(shift, shift_if, reference))
        new_notices = list(draws.notices())
        if self.time is not None:
            new_notices += notices.about_absent_rows(
                find_absent_rows(blanks.schema, blanks.cells, opened.rows)
            )
        warn_of(new_notices + self._notices(draws.blanks, draws.fills[0]))
        tables = (completed_table(opened, blanks, fills, for_analysis=True) for fills in draws.fills)
        return Tables(tables, draws)

    def report(self, table: Any) -> "Report":
        """Return a page on the fills of `table` and how far to trust them, to show or to `save`."""
        from treb.report import Subject, render

        blanks = self._plan_blanks(open_new_rows(table, self.schema_))
        fills = fill_blanks(blanks, DEFAULT_LEVEL)
        return render(Subject(blanks, fills, reading_notices=self._reading_notices(blanks)))

    @property
    def schema_(self) -> Schema:
        """Everything that was decided about each column."""
        check_is_fitted(self)
        return self.model_.schema

    @property
    def columns_(self) -> Any:
        """The fitted columns' kinds, as in `Result.columns`."""
        library = self.schema_.library
        return self.model_.columns_table(library)

    @property
    def accuracy_(self) -> Any:
        """The held-out errors, as in `Result.accuracy`, of every column that the model can fill."""
        library = self.schema_.library
        return self.model_.accuracy_table(library)

    @property
    def rules_(self) -> Any:
        """The rules in force, as in `Result.rules`."""
        library = self.schema_.library
        return self.model_.rules_table(self._settings(), library)

    @property
    def links_(self) -> Any:
        """The groups and time that link the rows, as in `Result.links`."""
        library = self.schema_.library
        return self.model_.links_table(library)

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_.table_columns)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        names = [column.name for column in self.schema_.table_columns]
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("The fitted table's columns were not all named with text.")
        return np.array(names, object)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the names of the columns that `transform` gives."""
        names = super().get_feature_names_out(input_features)
        indicators = self.model_.indicator_names(self._settings())
        pairs = zip(names, self.schema_.table_columns, strict=True)
        added = [f"{name}_was_blank" for name, column in pairs if column.name in indicators]
        return np.array([*names, *added], object)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model, for `treb.load`, as a file that can be shared.

        Unless `donors` is False, the table's rows and rare values go into a private `.rows` file beside it.
        """
        check_is_fitted(self)
        saving.save(Path(path), self.get_params(deep=False), self.model_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _settings(self) -> Settings:
        """Collect the settings afresh, since some may be changed after fitting."""
        return Settings(**{name: getattr(self, name) for name in SETTING_NAMES})

    def _plan_blanks(self, table: Table, need_ignored: bool = False) -> Blanks:
        schema, settings = self.schema_, self._settings()
        return plan_blanks(read_new_rows(table, schema, settings, need_ignored), self.model_, settings)

    def _reading_notices(self, blanks: Blanks) -> list[Notice]:
        whole_table = (blanks.cells, np.arange(blanks.table.rows), "position")
        return [
            *notices.about_values(blanks.table, blanks.schema, blanks.settings, self.model_),
            *notices.about_broken_rules(blanks.rulebook.rules, blanks.schema, [whole_table]),
        ]

    def _notices(self, blanks: Blanks, fills: Fills) -> list[Notice]:
        """Return the notices on some new rows, without those that `fit` has just given."""
        warned_of = getattr(self, "_warned_of", ())
        reading = [notice for notice in self._reading_notices(blanks) if _checksum(notice) not in warned_of]
        return reading + notices.about_fills(blanks, FillCounts(fills))

    def _transform_lazily(self, frame: Any) -> Any:
        if self._output_library():
            raise TrebError("set_output does not apply to a Dask DataFrame. Set it back to 'default'.")
        from treb.pipeline.dask_frames import fill_lazily

        schema, settings = self.schema_, self._settings()
        if not self.complete:
            warn_of(notices.about_lazy_fills(self.model_, schema, settings))
        return fill_lazily(frame, self.model_, settings)

    def _output_library(self) -> str | None:
        """Return "pandas" or "polars" if `set_output` or scikit-learn's configuration asks for one."""
        chosen = getattr(self, "_sklearn_output_config", {})  # what `set_output` stores
        library = chosen.get("transform", get_config()["transform_output"])
        return library if library in ("pandas", "polars") else None


def _checksum(notice: Notice) -> tuple[NoticeKind, int]:
    """Identify a notice by a checksum that is too short to give away the values that it quotes."""
    return notice.kind, zlib.crc32(ascii(notice.details).encode()) % 2**16


def load(path: str | PathLike[str], device: str = "auto") -> Imputer:
    """Read a model that `Imputer.save` or `treb fit` wrote. No code in the file is run.

    Examples
    --------
    >>> import pandas as pd, treb
    >>> history = pd.DataFrame({"animal": ["cat", "cow"] * 30, "kg": [4, 600] * 30})
    >>> treb.Imputer(effort="quick", donors=False).fit(history).save("animals.treb")
    >>> treb.load("animals.treb").transform(pd.DataFrame({"animal": [None], "kg": [4]}))["animal"].tolist()
    ['cat']
    """
    settings, model, warning = saving.load(Path(path), device)
    if warning:
        warn(warning)
    imputer = Imputer(**settings, device=device)
    imputer.model_ = model
    return imputer
