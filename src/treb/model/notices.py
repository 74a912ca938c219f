"""Word each decision that was made for the user, once, as a `Notice`.

`about_values` covers how a table was read, and can be given before training. `about_model` and `about_fills`
cover the rest.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial

import numpy as np

from treb.discover.links import describe_links
from treb.model.blanks import Blanks
from treb.model.fills import FillCounts
from treb.model.fitted import FittedModel
from treb.parse.censored import censored_texts
from treb.parse.column import ParsedColumn, as_number
from treb.rules.parsing import Rule
from treb.rules.rulebook import broken_rules
from treb.settings import Settings
from treb.table.cells import Cells
from treb.table.encoding import (
    censoring_limits,
    respelled_labels,
    suspect_values,
    unparsed_entries,
    unseen_labels,
)
from treb.table.keys import POSITION_KEY_NAMES, AbsentRows
from treb.table.reasons import Explanation, Reason
from treb.table.schema import Column, Keys, Kind, Schema
from treb.table.typed import TypedTable
from treb.util.arrays import IntArray
from treb.util.notice import MAX_DETAILS, Advice, Notice, NoticeKind
from treb.util.wording import MAX_LISTED, counted, join_some, list_quoted, quote_short

# Entries that say "below the limit of detection" without giving the limit.
UNSTATED_LIMIT = re.compile(r"<\D+|n\.?d\.?|bdl|blq|lo[dq]", re.IGNORECASE)
MAX_COLUMNS_APART = 4  # columns left blank for one reason; more of them share a line
NOT_LEARNED = "nothing is learned from them"
FILL_STRUCTURAL = Advice("If blanks that seem not to apply are unknown values", 'set `structural="fill"`')

Entries = Mapping[Hashable, Mapping[str, int]]  # for each column, some of its entries and their counts


def about_values(
    table: TypedTable, schema: Schema, settings: Settings, model: FittedModel | None, for_draws: bool = False
) -> list[Notice]:
    """Describe the cells that were not simply read as values. With `for_draws`, a file of draws is meant."""
    columns = [schema.by_name[name] for name in table.column_names]
    used = [column for column in columns if column.kind is not Kind.IGNORED and not column.personal]
    entries = partial(_entries, table, used)

    def parsed_entries(find: Callable[[ParsedColumn], Mapping[str, int]]) -> Entries:
        return entries(lambda _, cells: find(cells.parsed) if cells.parsed else {})

    stay = "are kept as text" if for_draws else "stay as typed"
    declared_stay = "are missing values in every copy" if for_draws else "stay"
    unparsed, declared = entries(unparsed_entries), parsed_entries(lambda column: column.missing_codes)
    possible = parsed_entries(lambda column: column.possible_markers)
    notices = [
        *_markers(table),
        *_quoting(
            NoticeKind.RESPELLED_LABELS,
            "Read as the same label as another spelling:",
            entries(respelled_labels),
        ),
        *_quoting(
            NoticeKind.UNSEEN_LABELS,
            "The model does not know these labels. They stay, and their rows' fills may be less accurate:",
            entries(unseen_labels),
            [Advice("If they are known labels in other words", "spell them as the fitted table did")],
        ),
        *_quoting(
            NoticeKind.POSSIBLE_MARKERS,
            "These could be answers, so they were read as labels:",
            possible,
            _advise_entries(possible),
        ),
        *_quoting(
            NoticeKind.UNPARSED_VALUES,
            f"These entries are not numbers or dates. They {stay}, and {NOT_LEARNED}:",
            unparsed,
            _unparsed_advice(unparsed),
        ),
        *_quoting(
            NoticeKind.DECLARED_CODES,
            f"Declared missing codes {declared_stay}, and {NOT_LEARNED}:",
            declared,
            _advise_entries(declared),
        ),
        *_censored(table, schema, settings, model, parsed_entries(censored_texts), stay),
    ]
    return notices + about_suspect_values(table, schema)


def about_suspect_values(table: TypedTable, schema: Schema) -> list[Notice]:
    """Describe the outliers and the likely codes for a missing answer, which are not learned from."""
    columns = [schema.by_name[name] for name in table.column_names]
    codes = _entries(table, columns, partial(suspect_values, codes=True))
    outliers = _entries(table, columns, partial(suspect_values, codes=False))
    if not codes and not outliers:
        return []
    is_sample = any(cells.sample_weight > 1 for cells in table.cells.values())
    where = f" (counted in {table.rows:,} rows)" if is_sample else ""
    fate = f"They stay, and {NOT_LEARNED}{where}:"
    keep = Advice("If they are real", "declare bounds that take them in, with `columns`")
    # An outlier may be real, so only a value that is written like a code is offered for `na`.
    fill = _advise_na(_code_na_values(table, codes))
    return [
        *_quoting(
            NoticeKind.SUSPECTED_CODES, f"These look like codes for a missing answer. {fate}", codes, fill
        ),
        *_quoting(NoticeKind.OUTLIERS, f"These lie far from all the other values. {fate}", outliers, [keep]),
    ]


def about_broken_rules(
    rules: Sequence[Rule], schema: Schema, chunks: Iterable[tuple[Mapping[Hashable, Cells], IntArray, str]]
) -> list[Notice]:
    """List the rules that observed values break. Each chunk has its rows' numbers, and what those count."""
    counts, first_numbers, unit = Counter[str](), defaultdict[str, list[int]](list), ""
    for cells, numbers, unit in chunks if rules else ():  # noqa: B007
        for text, is_broken in broken_rules(rules, schema, cells).items() if len(numbers) else ():
            counts[text] += int(is_broken.sum())
            first_numbers[text] += numbers[is_broken][: MAX_LISTED - len(first_numbers[text])].tolist()
    details = []
    for text, count in counts.items():
        where = ", ".join(map(str, first_numbers[text])) + (", ..." if count > MAX_LISTED else "")
        details.append(f"{text}: {counted(count, 'row')} ({unit}{'s' if count > 1 else ''} {where})")
    message = "Observed values break these rules or bounds, and stay as they are:"
    return [Notice(NoticeKind.BROKEN_RULES, message, details=tuple(details))] if details else []


def about_absent_rows(absent: AbsentRows | None) -> list[Notice]:
    if not absent:
        return []
    message = (
        f"The table lacks {absent.describe()}. These rows are absent, so nothing is filled or drawn for them."
    )
    advice = Advice("To add them as rows and fill them", "set `add_rows=True` when imputing")
    return [Notice(NoticeKind.ROWS_ABSENT, message, (absent.time_column.name,), advice=(advice,))]


def about_unused_links(keys: Keys | None) -> list[Notice]:
    if not keys:
        return []
    message = (
        f"The rows look grouped or ordered: {describe_links(keys)}. "
        "Each row is filled by itself, so that none leaks into another."
    )
    advice = Advice(
        "If new rows will share that structure", "fit with `find_links=True`, or with `group` and `time`"
    )
    return [Notice(NoticeKind.UNUSED_LINKS, message, (*keys.group, *keys.time), advice=(advice,))]


def about_model(
    table: TypedTable, model: FittedModel, settings: Settings, filled: Collection[Hashable]
) -> list[Notice]:
    """Describe what the model found and where it is weak, as far as that bears on the `filled` columns."""
    return [
        *about_weak_fills(table, model, filled),
        *_found_rules(model, settings, filled),
        *_found_links(model, filled),
    ]


def about_weak_fills(table: TypedTable, model: FittedModel, filled: Collection[Hashable]) -> list[Notice]:
    constant = "no better than a constant (the median or the commonest label)"
    if (overall := model.overall_accuracy(filled)) and overall.is_weak:
        return [Notice(NoticeKind.WEAK_FILLS, f"In half of the columns or more, the fills are {constant}.")]
    if not (weak := tuple(map(table.display_name, model.weak_columns(filled)))):
        return []
    message = f"The fills of {list_quoted(weak, MAX_LISTED)} are {constant}: the rest of the row says little."
    advice = Advice("If rows follow one another or belong together", "set `time` or `group`")
    is_linked = bool(model.schema.keys.group or model.schema.keys.time)
    return [Notice(NoticeKind.WEAK_FILLS, message, weak, advice=() if is_linked else (advice,))]


def about_fills(blanks: Blanks, counts: FillCounts) -> list[Notice]:
    """Describe the fills that were extrapolated, and the blanks that were left."""
    return [*_extrapolated(blanks, counts), *_left_blank(blanks, counts)]


def about_undecided_structural(model: FittedModel, settings: Settings) -> list[Notice]:
    """Name the columns in which a model will leave blanks as structural, where the user has not chosen."""
    rulebook = model.rules_in_force(settings)
    found = [rule.names[0] for rule in rulebook.rules if rule.conditional_blank and rule.is_found]
    names = tuple(
        name for name in dict.fromkeys([*rulebook.unfilled, *found]) if name not in rulebook.choices
    )
    message = f"Some blanks of {list_quoted(names, MAX_LISTED)} look structurally missing, and will be left."
    return [Notice(NoticeKind.STRUCTURAL, message, names, advice=(FILL_STRUCTURAL,))] if names else []


def about_lazy_fills(model: FittedModel, schema: Schema, settings: Settings) -> list[Notice]:
    """For a table whose cells are yet to be read, say where blanks will remain, going by the fitted rows."""
    rulebook = model.rules_in_force(settings)
    details = [
        f"{column.name} ({column.kind_and_reason})"
        for column in schema.columns
        if column.blanks and not column.filled
    ]
    details += [f"{name} ({reason})" for name, reason in rulebook.unfilled.items()]
    details += [f"where {rule.text}" for rule in rulebook.rules if rule.conditional_blank]
    if settings.max_gap is not None:
        details.append(f"in gaps of more than {settings.max_gap} rows")
    return [Notice(NoticeKind.LEFT_BLANK, "Blanks will remain:", details=tuple(details))] if details else []


def _entries(
    table: TypedTable, columns: Iterable[Column], find: Callable[[Column, Cells], Mapping[str, int]]
) -> Entries:
    found = {table.display_name(column.name): find(column, table.cells[column.name]) for column in columns}
    return {name: counts for name, counts in found.items() if counts}


def _markers(table: TypedTable) -> Iterator[Notice]:
    parsed = {table.display_name(name): cells.parsed for name, cells in table.cells.items() if cells.parsed}
    markers = {name: column.markers for name, column in parsed.items() if column.markers}
    if total := _total(markers.values()):
        message = "Read as blank, as empty cells are:"
        detail = _list_entries(total, most=len(total))
        yield Notice(NoticeKind.MISSING_MARKERS, message, tuple(markers), (detail,), quotes_cells=True)


def _censored(
    table: TypedTable,
    schema: Schema,
    settings: Settings,
    model: FittedModel | None,
    found: Entries,
    stay: str,
) -> Iterator[Notice]:
    learned = set()
    for index, column in enumerate(schema.engine_columns) if found else ():
        cells = table.cells[column.name]
        if index in model.censoring.regressions if model else censoring_limits(column, cells):
            learned.add(table.display_name(column.name))
    used = {name: counts for name, counts in found.items() if name in learned}
    unused = {name: counts for name, counts in found.items() if name not in learned}
    if settings.censored == "leave":
        message = (
            "These censored values are learned from as intervals. "
            "A single fill keeps them, and draws replace them:"
        )
        advice = Advice("To replace them in a single fill", 'set `censored="fill"`', "censored", ("fill",))
        yield from _quoting(NoticeKind.CENSORED_VALUES, message, used, [advice])
    else:
        message = "These censored values are learned from as intervals, and their fills lie inside those:"
        yield from _quoting(NoticeKind.CENSORED_FILLED, message, used)
    yield from _quoting(
        NoticeKind.CENSORED_VALUES, f"These censored values {stay}, and {NOT_LEARNED}:", unused
    )


def _found_rules(model: FittedModel, settings: Settings, filled: Collection[Hashable]) -> Iterator[Notice]:
    found = [rule for rule in model.rules_in_force(settings).rules if rule.is_found]
    # A rule among columns that get no fill has nothing to do with this run.
    if rules := [rule for rule in found if rule.conditional_blank or not set(rule.names).isdisjoint(filled)]:
        message = "These rules were found in the table, so the fills keep them where they can:"
        names = tuple(dict.fromkeys(name for rule in rules for name in rule.names))
        advice = Advice(
            "To override them", "set `find_rules=False`, and state any that should stay in `rules`"
        )
        yield Notice(NoticeKind.FOUND_RULES, message, names, tuple(rule.text for rule in rules), (advice,))


def _found_links(model: FittedModel, filled: Collection[Hashable]) -> Iterator[Notice]:
    keys = model.schema.keys
    if keys.found and filled:
        message = f"Rows inform each other: {describe_links(keys)}."
        advice = [Advice("To fill each by itself", "set `find_links=False`")]
        if keys.time and not keys.past_only:
            message += " Fills read later rows too."
            advice.append(Advice("For a backtest", "set `past_only=True`"))
        yield Notice(NoticeKind.FOUND_LINKS, message, keys.found, advice=tuple(advice))


def _extrapolated(blanks: Blanks, counts: FillCounts) -> Iterator[Notice]:
    """A few fills just past an edge are to be expected. Many of them, or far ones, are drift."""
    if not counts.extrapolated:
        return
    show, causes = blanks.table.display_name, dict[Hashable, None]()
    for name, cells in blanks.extrapolated.items():
        if cells.is_drift(len(blanks.rows_to_fill[name])):
            causes |= dict.fromkeys(map(blanks.schema.source_of, np.unique(cells.farthest_column).tolist()))
    names = tuple(map(show, counts.extrapolated))
    details = tuple(f"{count:,} in {show(name)}" for name, count in counts.extrapolated.items())
    fate = "They have wider intervals, may be extrapolated, and are less sure than the accuracy says:"
    if not causes:
        yield Notice(
            NoticeKind.EXTRAPOLATED, f"Some fills lie beyond the fitted range. {fate}", names, details
        )
        return
    sources = join_some(POSITION_KEY_NAMES.get(name) or repr(show(name)) for name in causes)
    message = f"Some fills are in rows that have drifted beyond the fitted range of {sources}. {fate}"
    advice = Advice("If you can", "fit on rows that cover this range and have the column observed")
    yield Notice(NoticeKind.DRIFT, message, names, details, (advice,))


def _left_blank(blanks: Blanks, counts: FillCounts) -> Iterator[Notice]:
    show, columns_by_explanation = blanks.table.display_name, defaultdict[Explanation, list[Hashable]](list)
    names = [name for name in blanks.table.column_names if name in counts.left]
    for name in names:
        for explanation in counts.left[name]:
            columns_by_explanation[explanation].append(name)
    details = []
    for explanation, alike in columns_by_explanation.items():
        for some in [alike] if len(alike) > MAX_COLUMNS_APART else ([name] for name in alike):
            cells = counted(sum(counts.left[name][explanation] for name in some), "cell")
            details.append(f"{join_some(map(show, some))}: {cells} ({explanation.text})")
    if details:
        advice = tuple(_left_blank_advice(blanks, columns_by_explanation))
        yield Notice(NoticeKind.LEFT_BLANK, "Left blank:", tuple(map(show, names)), tuple(details), advice)


def _left_blank_advice(blanks: Blanks, left: Mapping[Explanation, Sequence[Hashable]]) -> Iterator[Advice]:
    schema, show = blanks.schema, blanks.table.display_name
    if blanks.enforcer.undecided_structural:
        yield FILL_STRUCTURAL
    if blanks.settings.only:
        return
    unfilled = [
        name for why, names in left.items() if why.reason is Reason.COLUMN_NOT_FILLED for name in names
    ]
    stated_time = schema.without_found_links.keys.time
    columns = [schema.by_name[name] for name in unfilled if name not in stated_time]
    if dates := tuple(str(show(column.name)) for column in columns if column.kind is Kind.DATE):
        yield Advice("To fill dates", 'declare them as "date" in `columns` when fitting', "date", dates)
    if any(
        column.kind not in (Kind.DATE, Kind.GROUP, Kind.EMPTY) and not column.personal for column in columns
    ):
        yield Advice("To fill a column", "declare it a number or a category, in `columns`")


def _quoting(kind: NoticeKind, message: str, found: Entries, advice: Iterable[Advice] = ()) -> list[Notice]:
    """Return a notice that lists some entries, if there are any. Columns with the same ones share a line."""
    if not found:
        return []
    alike = defaultdict[frozenset[str], list[Hashable]](list)
    for name, counts in found.items():
        alike[frozenset(counts)].append(name)
    details = [
        f"{_list_entries(_total(found[n] for n in names))} in {join_some(names)}" for names in alike.values()
    ]
    return [Notice(kind, message, tuple(found), tuple(details), tuple(advice), quotes_cells=True)]


def _total(counts_by_column: Iterable[Mapping[str, int]]) -> Counter[str]:
    total = Counter[str]()
    for counts in counts_by_column:
        total.update(counts)
    return +total


def _list_entries(counts: Counter[str], most: int = MAX_LISTED) -> str:
    return join_some((f"{quote_short(text)} ({count:,})" for text, count in counts.most_common()), most)


def _advise_entries(found: Entries) -> list[Advice]:
    values = [f"{name}={text}" for name in found for text, _ in Counter(found[name]).most_common()]
    return _advise_na(values[:MAX_LISTED])


def _advise_na(values: Sequence[str]) -> list[Advice]:
    return [Advice("To fill them", "name them in `na`", "na", tuple(values))] if values else []


def _unparsed_advice(found: Entries) -> list[Advice]:
    # An entry with a digit, such as "3 ft", holds a value, which no advice may offer to overwrite.
    without_digits = {
        name: {text: count for text, count in counts.items() if not any(map(str.isnumeric, text))}
        for name, counts in found.items()
    }
    advice = _advise_entries(without_digits)
    if any(UNSTATED_LIMIT.fullmatch(text) for counts in found.values() for text in counts):
        advice.append(Advice("Where one means below a limit", "write the limit in its place, as in <0.5"))
    return advice


def _code_na_values(table: TypedTable, codes: Entries) -> list[str]:
    """Name a code for the whole table, unless some column holds it as an ordinary value."""
    shown = dict(list(codes.items())[:MAX_DETAILS])

    @cache
    def is_ordinary_somewhere(code: str) -> bool:
        others = (name for name in table.column_names if code not in codes.get(table.display_name(name), ()))
        return any((table.cells[name].numbers() == as_number(code)).any() for name in others)

    return [
        f"{name}={code}" if is_ordinary_somewhere(code) else code for name in shown for code in shown[name]
    ]
