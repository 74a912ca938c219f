"""One run on one table: its settings, its dataset, its model, and what can be checked before training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from treb import io
from treb.errors import DeclarationError, TrebError
from treb.io import limits
from treb.io.draws import check_stackable
from treb.io.export import check_exportable
from treb.io.formats import extension
from treb.model import fitting, notices, saving
from treb.model.blanks import plan_blanks
from treb.model.draws import check_structural_decided
from treb.model.fitted import FittedModel
from treb.model.sensitivity import Sensitivity
from treb.parse.options import FILE_OPTIONS
from treb.pipeline.absent_rows import with_rows_added
from treb.pipeline.datasets import Dataset, FileDataset, Purpose, open_frame
from treb.pipeline.paths import Destination, Inputs, Outputs
from treb.pipeline.streaming import StreamedDataset
from treb.rules.rulebook import Rulebook
from treb.settings import SETTING_NAMES, Settings, as_tuple
from treb.table.keys import AbsentRows, find_absent_rows
from treb.table.schema import Schema
from treb.table.typed import TypedTable, check_time_is_known, na_entries, read_options
from treb.util.notice import Notice, NoticeKind
from treb.util.wording import counted, list_quoted

SETTLED_BY_FITTING = ("effort", "engine", "donors", "rules", "by", "group", "time", "find_links", "past_only")


class Job:
    """Making a job reads the table. If that is too large for memory, `table` and `source` hold its sample."""

    def __init__(
        self,
        data: Any,
        model: Any = None,
        scheduler: str | None = None,
        new_rows: bool = False,
        add_rows: bool = False,
        **options: Any,
    ) -> None:
        """With `new_rows`, the model is to fill other tables than this one."""
        if unknown := [name for name in options if name not in (*SETTING_NAMES, *FILE_OPTIONS)]:
            raise TrebError(f"There is no setting named {list_quoted(unknown)}.")
        file_options = {name: options.pop(name) for name in FILE_OPTIONS if name in options}
        self.fitted: FittedModel | None = None
        self._model_warning: str | None = None
        if model is None:
            self.settings = Settings(**{"find_links": not new_rows, **options})
        else:
            self.fitted, self.settings, self._model_warning = _load_model(model, options)
        self._searched: Rulebook | None = None

        purpose = Purpose(self.settings, self.fitted.schema if self.fitted else None, new_rows)
        self.inputs = Inputs.find(data) if isinstance(data, str | PathLike | Inputs) else None
        if self.inputs:
            self.dataset = self._open_files(self.inputs, purpose, file_options, scheduler)
        elif for_files := [name for name, value in {**file_options, "scheduler": scheduler}.items() if value]:
            raise TrebError(f"`{for_files[0]}` applies to a file, and the table is a {type(data).__name__}.")
        else:
            self.dataset = open_frame(data, purpose)
        self._adds_rows = add_rows
        self.added_rows = self._add_absent_rows() if add_rows else None

        self.as_read = self.dataset.as_read
        self.frame = self.dataset.frame
        self.source = self.dataset.source
        self.sample = self.dataset.sample
        self.library = self.dataset.library
        self.file_notices: Sequence[Notice] = self.source.notices if self.source else ()

    @property
    def table(self) -> TypedTable:
        return self.dataset.table

    @property
    def schema(self) -> Schema:
        return self.dataset.schema

    @property
    def absent(self) -> AbsentRows | None:
        """The rows that a table with a stated `time` lacks. A sample cannot tell."""
        if self.settings.time is None or not self.dataset.is_in_memory:
            return None
        return find_absent_rows(self.schema, self.table.cells, self.table.rows)

    def fit_and_save(self, destination: Destination) -> FittedModel:
        model = self.dataset.fit_for_new_rows()
        destination.check_unchanged()
        saving.save(destination.path, self.settings.as_dict(), model, destination.access)
        return model

    def load_or_fit_model(self) -> FittedModel:
        """Return the user's model, or else a new one, which is trained only if there is a blank to fill."""
        if self.settings.complete:
            raise TrebError(
                "`complete` is for an Imputer in a pipeline. It would hide which blanks were left."
            )
        if self.fitted:
            return self.fitted
        # A sample has blanks in every column in which its table has.
        if not any(fitting.needs_fills(column, self.table) for column in self.schema.columns):
            return self._untrained
        model = fitting.fit(self.table, self.schema, self.settings, new_rows=False, searched=self._searched)
        return replace(model, leaves_empty_rows=True)

    def reading_notices(self, for_draws: bool = False) -> list[Notice]:
        """Describe how the table was read. None of this needs a trained model."""
        reading = []
        if self.sample and self.sample.scale > 1 and not self.fitted:
            rows = counted(len(self.sample.positions), "row")
            message = f"The model learns from a sample of {rows}, drawn from all of them."
            reading.append(Notice(NoticeKind.SAMPLED, message))
        if self._model_warning:
            reading.append(Notice(NoticeKind.MODEL_WITHOUT_ROWS, self._model_warning))
        reading += self.file_notices
        reading += notices.about_values(self.table, self.schema, self.settings, self.fitted, for_draws)
        reading += self._broken_rule_notices
        if self.added_rows:
            reading.append(Notice(NoticeKind.ROWS_ADDED, f"Added {self.added_rows.describe()}."))
        elif self._adds_rows:
            message = "No row was added: none is absent, or the times keep to no schedule."
            reading.append(Notice(NoticeKind.ROWS_ADDED, message))
        else:
            reading += notices.about_absent_rows(self.absent)
        return reading

    @cached_property
    def _broken_rule_notices(self) -> list[Notice]:
        ignored = {name for name, kind in (self.settings.columns or {}).items() if kind == "ignore"}
        rules = (self.fitted or self._untrained).rules_in_force(self.settings).rules
        checked = [rule for rule in rules if ignored.isdisjoint(rule.names)]
        # The chunks are lazy, so a streamed table is read again only if there are rules.
        return notices.about_broken_rules(checked, self.schema, self.dataset.numbered_chunks())

    def check_outputs(self, outputs: Outputs) -> None:
        """Refuse now what could not be written after the training."""
        if outputs.scenario:
            Sensitivity.of(outputs.scenario, self.table, self.schema)
        if need := outputs.why_not_streamed():
            remedy = "Take fewer rows" if outputs.draws else "Write .parquet or .csv"
            self.dataset.check_fits_in_memory(need, remedy)
        name, rows = outputs.parts[0].name, self.dataset.total_rows
        if outputs.draws and self.settings.add_indicator:
            raise TrebError("`add_indicator` does not go with `draws`, whose first copy shows the blanks.")
        keeps_format = self.inputs and extension(name) == extension(self.inputs.table_path)
        if outputs.draws:
            column_names = list(map(str, self.table.names))
            check_stackable(column_names, rows, self._count_fillable_blanks(), outputs.draws, name)
        elif self.settings.add_indicator or not keeps_format:
            check_exportable(rows, name)
        if outputs.cells and self.source:
            locked_cells = sum(len(column.locked) for column in self.source.columns)
            check_exportable(sum(self.source.blanks.values()) + locked_cells, outputs.cells.name)

    def check_structural_blanks(self) -> None:
        """Ask before the training what drawing would ask after it. The training reuses the rules found."""
        if self.fitted or self.sample or isinstance(self.settings.structural, str):
            return
        model = fitting.for_this_table(self.table, self._untrained)
        model = fitting.with_found_rules(self.table, model, self.settings)
        self._searched = model.rulebook
        check_structural_decided(plan_blanks(self.table, model, self.settings))

    def _count_fillable_blanks(self) -> int:
        """Count the blanks in the columns that get fills. A sample's count is scaled up to its table."""
        names = [column.name for column in self.schema.table_columns if column.filled]
        blanks = sum(int(self.table.cells[name].blank.sum()) for name in names if name in self.table.cells)
        return round(blanks * self.sample.scale) if self.sample else blanks

    @cached_property
    def _untrained(self) -> FittedModel:
        return fitting.untrained_model(self.table, self.schema, self.settings)

    def _add_absent_rows(self) -> AbsentRows | None:
        if len(as_tuple(self.settings.time)) != 1:
            raise TrebError("`add_rows` needs one `time` column, which says what visits or times are absent.")
        if not self.dataset.is_in_memory:
            raise TrebError("`add_rows` needs the whole table in memory, and this one is read in parts.")
        if absent := self.absent:
            self.dataset = with_rows_added(self.dataset, absent)
        return absent

    def _is_large(self, path: Path) -> bool:
        return io.exceeds(path, limits.STREAMED_ABOVE)

    def _open_files(
        self, inputs: Inputs, purpose: Purpose, file_options: Mapping[str, Any], scheduler: str | None
    ) -> Dataset:
        if file_options.get("no_header") and file_options.get("header_row") is not None:
            raise TrebError("Give `header_row` or `no_header`, not both.")
        if scheduler and not all(map(io.can_stream, inputs.files)):
            raise TrebError(
                f"`scheduler` takes a file of delimited text or Parquet, which {inputs.path} is not."
            )
        if file_options.get("sheet") is not None:
            file_options = {**file_options, "sheet": str(file_options["sheet"])}
        fitted_columns = self.fitted.schema.by_name if self.fitted else None
        options = replace(read_options(self.settings, fitted_columns), **file_options)
        if scheduler or inputs.root is not None or self._is_large(inputs.path):
            return StreamedDataset(inputs, options, purpose, scheduler)
        return FileDataset(io.read(inputs.path, options), inputs.path, options, purpose)


def _load_model(model: Any, options: Mapping[str, Any]) -> tuple[FittedModel, Settings, str | None]:
    """Return the model of a path or an `Imputer`, its settings under these options, and any warning."""
    # To pass in silence over a setting that fitting has settled would mislead.
    if settled := [name for name in SETTLED_BY_FITTING if name in options]:
        raise TrebError(f"`{settled[0]}` does not go with `model`. Give it when fitting.")
    columns = Settings(**options).columns or {}
    for name, kind in columns.items():
        if kind not in ("ignore", "input"):
            message = f"`columns` names {name!r}, whose kind a `model` has settled. Give it when fitting."
            raise DeclarationError(message, name)
    if isinstance(model, str | PathLike):
        saved, fitted, warning = saving.load(Path(model), options.get("device", "auto"))
    else:
        model.schema_  # noqa: B018 (which raises if the Imputer is not fitted)
        saved, fitted, warning = model.get_params(deep=False), model.model_, None
    settings = Settings(**{**saved, "add_indicator": False, "complete": False, **options})
    check_time_is_known(settings, fitted.schema.keys)
    na = [*na_entries(saved["na"]), *na_entries(options["na"])] if "na" in options else settings.na
    return fitted, replace(settings, columns=columns or None, na=na), warning
