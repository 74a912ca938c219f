"""The work of `treb evaluate`: read, say what was noticed, evaluate, and print."""

import json
import math
import textwrap
from dataclasses import replace

from treb.cli import evaluate_text, findings, routes
from treb.cli.destination import STANDARD_OUTPUT, Destination
from treb.cli.jobs import imputer_for, read_planned
from treb.cli.parts import Inputs
from treb.cli.request import Request
from treb.cli.streamed import StreamedTable
from treb.cli.terminal import say, visible, width
from treb.evaluation.results import Evaluation
from treb.evaluation.run import run_evaluation
from treb.evaluation.setup import Setup
from treb.evaluation.table import result_rows
from treb.parse.options import find_column


def evaluate_file(
    inputs: Inputs, request: Request, setup: Setup, as_json: bool, report: Destination | None
) -> None:
    streamed = StreamedTable(inputs, request, None) if routes.is_large(inputs) else None
    source, plan = (
        (streamed.source, streamed.plan(streamed.source)) if streamed else read_planned(inputs.typed, request)
    )
    hide = tuple(find_column(str(name), plan.table.column_names, "--hide") for name in setup.hide)
    findings.before_training(inputs.typed, source, plan, request, None)
    table = replace(streamed.source.sample, table=plan.table) if streamed else plan.table
    evaluation = run_evaluation(table, imputer_for(plan, request), replace(setup, hide=hide))
    with Destination(STANDARD_OUTPUT).writing() as target:
        target.write_text((_json if as_json else _text)(evaluation) + "\n", encoding="utf-8")
    if report:
        from treb.cli.reporting import write_evaluation_report

        write_evaluation_report(evaluation, inputs.name, report)
        say(f"Wrote the report to {report}.")


def _json(evaluation: Evaluation) -> str:
    results = [
        {
            field: None if isinstance(value, float) and not math.isfinite(value) else value
            for field, value in row._asdict().items()
        }
        for row in result_rows(evaluation)
    ]
    described = {
        "missing": evaluation.setup.missing,
        "rate": evaluation.setup.rate,
        "seed": evaluation.seed,
        "rows": evaluation.rows,
        "total_rows": evaluation.total_rows,
        "results": results,
    }
    return json.dumps(described, indent=2, allow_nan=False)


def _text(evaluation: Evaluation) -> str:
    def wrapped(sentences: str) -> str:
        return textwrap.fill(visible(sentences), width(), break_long_words=False, break_on_hyphens=False)

    paragraphs = [
        wrapped(evaluate_text.heading(evaluation)),
        "\n".join(evaluate_text.error_table(evaluation)),
        wrapped(evaluate_text.LEGEND),
        "\n".join(map(wrapped, evaluate_text.conclusions(evaluation))),
    ]
    return "\n\n".join(paragraphs)
