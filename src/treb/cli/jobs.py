"""The work of `treb impute` and `treb fit`: read, say what was noticed, learn, write, and sum up."""

from dataclasses import replace
from pathlib import Path

from treb import files
from treb.cli import findings, routes, rules, summary
from treb.cli.answers import Answerer, Answers, answers_of
from treb.cli.columns import Plan, read_options
from treb.cli.destination import Destination
from treb.cli.filler import Filler
from treb.cli.outputs import Outputs
from treb.cli.parts import Inputs
from treb.cli.request import Request
from treb.cli.shifts import read_shifts, shortfalls
from treb.cli.stream_filling import Mapper, StreamFiller
from treb.cli.streamed import StreamedTable
from treb.cli.tally import Tally
from treb.cli.writer import Writer
from treb.errors import TrebError
from treb.files.draws import check_stackable
from treb.files.export import check_exportable
from treb.files.formats import extension
from treb.files.source import Source
from treb.imputer import Imputer, load
from treb.parse.column import is_text


def fill_file(
    inputs: Inputs, outputs: Outputs, request: Request, model: Path | None, scheduler: str | None
) -> None:
    writer = Writer.of(inputs, outputs)
    fitted = _loaded(model, request) if model else None
    if not routes.is_streamed(inputs, writer.names, outputs.draws, scheduler):
        return _fill_whole(_Table(inputs, request, fitted, is_streamed=False), writer)
    with routes.mapper_for(scheduler) as mapper:
        return _fill_streamed(_Table(inputs, request, fitted, is_streamed=True), writer, mapper)


def fit_file(inputs: Inputs, destination: Destination, request: Request) -> None:
    if destination.is_standard_output:
        raise TrebError("A model is written to a file. Name one with -o.")
    table = _Table(inputs, request, None, routes.is_large(inputs))
    table.say_what_was_noticed()
    imputer = table.trained(na=_blank_texts(table.source, request) or None)
    imputer.save(destination.path)
    summary.after_fitting(table.source, Filler(table.plan, imputer), imputer, destination)


class _Table:
    """A table that has been read. If it is streamed, the source and the plan are those of its sample."""

    def __init__(self, inputs: Inputs, request: Request, fitted: Imputer | None, is_streamed: bool) -> None:
        self.name, self.request, self.fitted = inputs.typed, request, fitted
        self.schema = fitted.schema_ if fitted else None
        self.streamed = streamed = StreamedTable(inputs, request, fitted) if is_streamed else None
        self.source, self.plan = (
            (streamed.source, streamed.plan(streamed.source))
            if streamed
            else read_planned(self.name, request, fitted)
        )

    def say_what_was_noticed(self) -> None:
        findings.before_training(self.name, self.source, self.plan, self.request, self.schema)
        chunks = self.streamed.planned("Checking rules") if self.streamed else [(self.source, self.plan)]
        rules.before_training(Filler(self.plan, self.fitted), self.request, chunks)

    def trained(self, na: dict[str, list[str]] | None = None) -> Imputer:
        imputer: Imputer = imputer_for(self.plan, self.request).set_params(na=na)
        table = self.plan.table
        return imputer.fit(replace(self.streamed.source.sample, table=table) if self.streamed else table)

    def filler(self) -> Filler:
        """A table is learned only if some blank is worth it."""
        needed = any(count for name, count in self.source.blanks.items() if name not in self.plan.withheld)
        return Filler(self.plan, self.fitted or (self.trained() if needed else None))


def _fill_whole(table: _Table, writer: Writer) -> None:
    source, outputs, [name] = table.source, writer.outputs, writer.names
    shifts = read_shifts(outputs.shift, table.plan, table.schema)
    if outputs.draws:
        check_stackable(table.plan.table, outputs.draws, name)
    elif extension(name) != extension(table.name):
        check_exportable(source.rows, name)
    writer.check_list(source)
    table.say_what_was_noticed()

    filler, tally, opening = table.filler(), Tally(source), None
    with shortfalls() as short:
        tables = filler.draw(outputs.draws, shifts) if outputs.draws else [filler.fill()]
    tally.add(source, answers_of(filler, tables[0]))
    with writer.writing(source, filler, shifts) as ([target], add_to_list):
        if outputs.draws:
            opening = source.write_draws(tables, name, target, filler.fitted)
        else:
            source.write(tables[0], name, target, filler.fitted)
        if outputs.cells:
            filled = filler.fill() if outputs.draws else tables[0]
            add_to_list(source, answers_of(filler, filled, outputs.interval_level), 0)
    summary.after_filling(
        source, filler, tally, outputs, shifts, [*short, *source.remarks_on(tables[0], name)], opening
    )


def _fill_streamed(table: _Table, writer: Writer, mapper: Mapper) -> None:
    assert table.streamed
    source, outputs = table.streamed.source, writer.outputs
    writer.check_list(source)
    table.say_what_was_noticed()

    filler, tally = table.filler(), Tally(source)
    answerer = Answerer.of(filler, outputs.interval_level if outputs.cells else None, source.typed)
    with writer.writing(source, filler, {}) as (targets, add_to_list):

        def note(chunk: Source, answers: Answers) -> None:
            if outputs.cells:
                add_to_list(chunk, answers, tally.rows)
            tally.add(chunk, answers)

        StreamFiller(table.streamed, answerer, mapper).write(writer.names, targets, note, filler.fitted)
    summary.after_filling(source, filler, tally, outputs, {}, ())


def _blank_texts(source: Source, request: Request) -> dict[str, list[str]]:
    """For the model to remember, since a few new rows cannot show that NA among labels is a blank."""
    texts = read_options(request).blank_texts([column.name for column in source.columns])
    for column in source.columns:
        if is_text(column.values):
            texts[column.name] += column.markers
    return {name: sorted(set(found)) for name, found in texts.items() if found}


def _loaded(model: Path, request: Request) -> Imputer:
    request.check_fitted()
    imputer: Imputer = load(model, request.device).set_params(**request.settings(), add_indicator=False)
    return imputer


def read_planned(table: Path, request: Request, fitted: Imputer | None = None) -> tuple[Source, Plan]:
    source = files.read(
        table, read_options(request, fitted.schema_, fitted.na) if fitted else read_options(request)
    )
    return source, Plan.of(source.columns, request, fitted.schema_ if fitted else None)


def imputer_for(plan: Plan, request: Request) -> Imputer:
    return Imputer(
        **request.settings(),
        columns=plan.declared or None,
        group=list(plan.keys.group) or None,
        time=list(plan.keys.time) or None,
        past_only=plan.keys.past_only,
        device=request.device,
    )
