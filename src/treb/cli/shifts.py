"""`--shift COL=AMOUNT`, checked against the kinds that the columns have or will be given."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from treb.cli.columns import Plan
from treb.cli.filler import by_file_name
from treb.drawing import check_shift
from treb.errors import TrebError, TrebWarning
from treb.parse.column import as_number
from treb.parse.options import find_column
from treb.table.schema import Schema


def read_shifts(entries: Sequence[str], plan: Plan, fitted: Schema | None) -> dict[str, float]:
    shifts: dict[str, float] = {}
    for entry in entries:
        typed, _, text = entry.rpartition("=")
        amount = as_number(text)
        if not typed or amount is None or not math.isfinite(amount):
            raise TrebError(f"--shift takes COL=AMOUNT, as in income=-5000 or dose=0.5, not {entry!r}.")
        name = find_column(typed, plan.table.column_names, "--shift")
        if name in shifts:
            raise TrebError(f"--shift names {name!r} twice.")
        if name in plan.withheld:
            raise TrebError(f"--shift names {name!r}, which is not filled: it is {plan.withheld[name]}.")
        shifts[name] = amount
    if shifts:
        _check_kinds(shifts, plan, fitted or plan.learn()[0])
    return shifts


@contextmanager
def shortfalls() -> Iterator[list[str]]:
    """Gains the library's warnings that a shift stopped at a bound, which the command would silence."""
    found: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "The shift", TrebWarning)
        yield found
    found += [str(each.message) for each in caught if each.category is TrebWarning]


def _check_kinds(shifts: dict[str, float], plan: Plan, schema: Schema) -> None:
    names = {name: column.name for name, column in by_file_name(schema, plan).items()}
    try:
        check_shift(schema, {names.get(name, name): amount for name, amount in shifts.items()})
    except TrebError as error:
        raise TrebError(f"--{error}") from None
