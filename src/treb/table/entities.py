"""Find the rows that describe the same person or thing, such as all the visits of one patient.

A shareable model counts these entities, and not rows, when it decides whether a value is rare. A key is an
array with a code for each row, or BLANK, and the rows that share a code belong together.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
from scipy.special import gammaln

from treb.engines.rarity import MIN_ENTITIES
from treb.table.cells import BLANK, Cells
from treb.table.identifiers import MAX_SPARSE_LABELS, identifies_person
from treb.table.keys import group_codes, is_constant_within
from treb.table.schema import Column, Kind, Schema
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import MIN_EVIDENCE, chernoff_evidence

MAX_COMPARED_COLUMNS = 48  # taken in order of how many values they repeat
MAX_PAIRED_COLUMNS = 6  # the first of those are also tried in pairs

# Whether a column of labels names entities is tested on a sample, against shuffles of its labels.
MAX_SAMPLED = 100  # labels, and rows of each
SHUFFLES = 4
MIN_EXCESS_SHARE = 1 / 3  # of the labels that chance leaves without a pattern, the share that must show it
MAX_ROWS_PER_ATTRIBUTE = 10  # an entity's mean number of rows, for each column that it determines


def entity_codes(schema: Schema, cells: Mapping[Hashable, Cells]) -> IntArray:
    """Return a code for each row, which the rows of one entity share."""
    columns = schema.without_found_links.columns
    counts = {column.name: cells[column.name].counts for column in columns}
    repeating = [column for column in columns if counts[column.name].max(initial=0) > 1]
    repeating.sort(key=lambda column: -np.count_nonzero(counts[column.name] >= MIN_ENTITIES))
    compared = repeating[:MAX_COMPARED_COLUMNS]
    min_values = min(MAX_SPARSE_LABELS, schema.rows**0.5)
    varied = [column for column in compared if len(counts[column.name]) >= min_values]

    candidates = list(_candidate_keys(varied, cells))
    if len(repeating) == sum(len(values) > 0 for values in counts.values()):  # rows may be duplicates
        whole_rows = np.zeros(schema.rows, np.int64)
        for column in repeating:
            whole_rows = _combine_keys(whole_rows, cells[column.name].index + 1)
        candidates.append(whole_rows)
    scored = [_agreeing_sets(key, [cells[column.name] for column in compared]) for key in candidates]
    measured_keys = [key for evidence, key in sorted(scored, key=lambda pair: -pair[0]) if evidence > 0]

    entities = np.arange(schema.rows)
    for key in (*_named_keys(schema, cells), *measured_keys):
        entities = _join_entities(entities, key)

    # Labels come last, the finest first, and are judged on one row of each entity found so far. Otherwise
    # the visits of known patients would make an entity of their diagnosis.
    for column in sorted(varied, key=lambda column: -len(counts[column.name])):
        if column.labels:
            key = _as_key(cells[column.name])
            first_rows = np.sort(np.unique(entities, return_index=True)[1])
            others = [other for other in compared if other is not column]
            if _labels_name_entities(key, first_rows, others, cells):
                entities = _join_entities(entities, key)
    return entities


def _join_entities(entities: IntArray, key: IntArray) -> IntArray:
    """Join the entities that have one and the same value of the key.

    An entity with several values stays apart, or the products that customers bought would chain them all.
    """
    observed = key != BLANK
    lowest = np.full(len(key), key.max(initial=0) + 1)
    highest = np.full(len(key), BLANK)
    np.minimum.at(lowest, entities[observed], key[observed])
    np.maximum.at(highest, entities[observed], key[observed])
    has_one_value = (lowest == highest)[entities]
    return np.unique(np.where(has_one_value, len(key) + lowest[entities], entities), return_inverse=True)[1]


def _named_keys(schema: Schema, cells: Mapping[Hashable, Cells]) -> list[IntArray]:
    """Return the stated group and the personal columns, the finest first, and then the other identifiers."""
    people = [cells[column.name].index for column in schema.columns if identifies_person(column)]
    if group := schema.without_found_links.keys.group:
        people.append(group_codes(cells, group, schema.rows, in_runs=False))
    people.sort(key=lambda key: -key.max(initial=0))
    identifiers = [column for column in schema.columns if column.kind is Kind.IDENTIFIER]
    things = [cells[column.name].index for column in identifiers if not column.personal]
    quantities = [column for column in schema.engine_columns if column.kind in (Kind.NUMBER, Kind.DATE)]

    def names_entities(key: IntArray) -> bool:
        if key.max(initial=0) + 1 >= MIN_ENTITIES:
            return True
        # Three sites or doctors only divide the rows, but three patients each have an income or a birthday.
        for column in quantities:
            values = cells[column.name].index
            known = (values != BLANK) & (key != BLANK)
            if known.any() and is_constant_within(values[known].astype(float), key[known]):
                return True
        return False

    return [key for key in (*people, *things) if names_entities(key)]


def _candidate_keys(varied: Sequence[Column], cells: Mapping[Hashable, Cells]) -> Iterator[IntArray]:
    """Yield keys of one or two columns, of which at least one is a number or a date."""
    for column in varied:
        if not column.labels:
            yield _as_key(cells[column.name])
    for first, second in combinations(varied[:MAX_PAIRED_COLUMNS], 2):
        if not (first.labels and second.labels):
            yield _combine_keys(_as_key(cells[first.name]), _as_key(cells[second.name]))


def _as_key(cells: Cells) -> IntArray:
    """Return a column as a key, without any value that much of the table has, such as zero."""
    is_common = np.append(cells.counts > len(cells.index) / MIN_ENTITIES, True)
    return np.where(is_common[cells.index], BLANK, cells.index)


def _combine_keys(first: IntArray, second: IntArray) -> IntArray:
    """Return a code for each pair of codes, which is blank where either is."""
    pairs = np.unique(first * (second.max(initial=0) + 1) + second, return_inverse=True)[1]
    return np.where((first == BLANK) | (second == BLANK), BLANK, pairs)


def _agreeing_sets(key: IntArray, compared: Sequence[Cells]) -> tuple[float, IntArray]:
    """Keep the codes of a key whose rows agree in too many columns for chance, and sum their evidence.

    Among n rows, about n^k / k! * p^(k - 1) sets of k rows would agree on values that have probability p.
    A set's evidence is minus the logarithm of that number.
    """
    sizes = np.bincount(key[key != BLANK], minlength=1)
    is_repeated = np.append(sizes > 1, False)  # the last is for a blank key
    rows = np.flatnonzero(is_repeated[key])
    if not len(rows):
        return 0.0, key
    rows = rows[key[rows].argsort()]
    sizes = sizes[sizes > 1]
    starts = sizes.cumsum() - sizes
    evidence = gammaln(sizes + 1) - sizes * np.log(len(key))
    expected_rows = np.full(len(sizes), float(len(key)))
    for column in compared:
        values, counts = column.index[rows], column.counts
        set_values = np.maximum.reduceat(values, starts)
        observed = np.add.reduceat(values != BLANK, starts)
        agrees = (observed > 1) & (np.add.reduceat(values == set_values.repeat(sizes), starts) == observed)
        probability = np.where(agrees, counts[set_values] / counts.sum(), 1)
        # Among many columns some agree by chance, so each is corrected for multiple comparisons.
        evidence += ((1 - observed) * np.log(probability) - np.log(len(compared) / 2)).clip(min=0) * agrees
        expected_rows *= probability
    # Common values that merely go together, as zeros do, would often meet by chance too.
    is_entity = (evidence > 0) & (expected_rows < np.sqrt(sizes))
    entity_key = np.full(len(key), BLANK)
    entity_key[rows] = np.where(is_entity.repeat(sizes), key[rows], BLANK)
    return float(evidence[is_entity].sum()), entity_key


def _labels_name_entities(
    key: IntArray, rows: IntArray, others: Sequence[Column], cells: Mapping[Hashable, Cells]
) -> bool:
    """Return whether the rows of each label are like repeated measurements of one person or thing.

    They are if another column never repeats within a label, as a visit number does not. They also are if a
    label has few rows, and has attributes: columns that are constant within it, or dates that rise. A town
    determines its county as a postcode does its patient's sex, so only the number of rows tells them apart.
    """
    rows = rows[key[rows] != BLANK]
    if not len(rows):
        return False
    rows_per_label = len(rows) / len(np.unique(key[rows]))
    by_label = rows[key[rows].argsort(kind="stable")]
    labels = key[by_label]
    label_ranks = np.unique(labels, return_inverse=True)[1]
    row_ranks = np.arange(len(labels)) - labels.searchsorted(labels)
    sample = np.sort(by_label[(label_ranks < MAX_SAMPLED) & (row_ranks < MAX_SAMPLED)])

    attributes = 0
    for column in others:
        other, is_date = cells[column.name], column.kind is Kind.DATE
        known = sample[other.observed[sample]]
        values = other.microseconds()[other.index[known]] if is_date else other.index[known].astype(float)
        is_constant, never_repeats, rises = _patterns_beyond_chance(values, key[known])
        if never_repeats:
            return True
        if is_constant or (is_date and rises):
            attributes += 1
    return rows_per_label <= MAX_ROWS_PER_ATTRIBUTE * attributes


def _patterns_beyond_chance(values: FloatArray, labels: IntArray) -> list[bool]:
    """Return whether the values are constant, never repeat, and rise, within more labels than by chance."""
    tested = int(np.count_nonzero(np.bincount(labels) > 1))
    if not tested:
        return [False, False, False]
    rng = np.random.default_rng(0)
    shares = 1 - _count_exceptions(values, labels) / tested
    shuffled = sum(tested - _count_exceptions(values, rng.permutation(labels)) for _ in range(SHUFFLES))
    chances = (np.asarray(shuffled) + 1) / (SHUFFLES * tested + 2)
    return [
        share - chance >= MIN_EXCESS_SHARE * (1 - chance)
        and chernoff_evidence(tested, 1 - share, chance) > MIN_EVIDENCE
        for share, chance in zip(shares.tolist(), chances.tolist(), strict=True)
    ]


def _count_exceptions(values: FloatArray, labels: IntArray) -> IntArray:
    """Count the labels within which the values differ, repeat, and fail to rise from row to row."""
    by_value = np.lexsort([values, labels])
    by_row = labels.argsort(kind="stable")
    sorted_labels = labels[by_row]

    def count_labels(steps: BoolArray) -> int:
        return len(np.unique(sorted_labels[1:][steps & (np.diff(sorted_labels) == 0)]))

    is_tie = np.diff(values[by_value]) == 0
    return np.array([count_labels(~is_tie), count_labels(is_tie), count_labels(np.diff(values[by_row]) <= 0)])
