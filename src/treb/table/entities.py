"""Find the rows that describe the same person or thing, such as all the visits of one patient.

A shareable model counts these entities, and not rows, when it decides whether a value is rare.
"""

from collections.abc import Hashable, Iterator, Mapping
from itertools import combinations

import numpy as np
from scipy.special import gammaln

from treb.engines.rarity import FEWEST_ENTITIES
from treb.table.cells import BLANK, Cells
from treb.table.identifiers import MANY_LABELS
from treb.table.keys import group_codes, is_constant_within
from treb.table.personal import is_unshown
from treb.table.schema import Column, Kind, Schema
from treb.util.arrays import IntArray

MOST_COMPARED, MOST_PAIRED = 48, 6  # columns, taken in order of how many values they repeat


def entity_codes(schema: Schema, cells: Mapping[Hashable, Cells]) -> IntArray:
    """Return a code for each row, which rows of the same entity share.

    Each key in turn joins the entities that have one and the same value of it. An entity that has several
    values of a key stays apart, or the products that customers bought would chain them all into one.
    """
    entities = np.arange(schema.rows)
    for key in (*_named_keys(schema, cells), *_measured_keys(schema, cells)):
        given = key != BLANK
        lowest, highest = np.full(schema.rows, key.max(initial=0) + 1), np.full(schema.rows, BLANK)
        np.minimum.at(lowest, entities[given], key[given])
        np.maximum.at(highest, entities[given], key[given])
        has_one_value = (lowest == highest)[entities]
        entities = _codes(np.where(has_one_value, schema.rows + lowest[entities], entities))
    return entities


def _named_keys(schema: Schema, cells: Mapping[Hashable, Cells]) -> list[IntArray]:
    """The stated group and the personal columns, the finest first, and then the other identifiers."""
    people = [cells[column.name].index for column in schema.columns if is_unshown(column)]
    if group := schema.without_found_links.keys.group:
        people.append(group_codes(cells, group, schema.rows, in_runs=False))
    people.sort(key=lambda key: -key.max(initial=0))
    things = [cells[c.name].index for c in schema.columns if c.kind is Kind.IDENTIFIER and not c.personal]

    def is_entity(key: IntArray) -> bool:
        """Three sites or doctors only divide the rows, but three patients have an income or a birthday."""
        if key.max(initial=0) + 1 >= FEWEST_ENTITIES:
            return True
        for column in (column for column in schema.engine_columns if column.kind in (Kind.NUMBER, Kind.DATE)):
            own = cells[column.name]
            known = own.observed & (key != BLANK)
            if known.any() and is_constant_within(own.index[known].astype(float), key[known]):
                return True
        return False

    return [key for key in (*people, *things) if is_entity(key)]


def _measured_keys(schema: Schema, cells: Mapping[Hashable, Cells]) -> list[IntArray]:
    """Keys that mark the sets of rows which agree far beyond chance, with the strongest evidence first."""
    counts = {column.name: cells[column.name].counts for column in schema.without_found_links.columns}
    columns = [
        column for column in schema.without_found_links.columns if counts[column.name].max(initial=0) > 1
    ]
    columns.sort(key=lambda column: -np.count_nonzero(counts[column.name] >= FEWEST_ENTITIES))
    compared = [cells[column.name] for column in columns[:MOST_COMPARED]]
    # A label never starts a key, since a town repeats with its county as a patient does with an income.
    enough = min(MANY_LABELS, schema.rows**0.5)
    varied = [column for column in columns[:MOST_COMPARED] if len(counts[column.name]) >= enough]

    def key_of(column: Column) -> IntArray:
        """Leave out a value that much of the table has, such as zero."""
        is_usual = np.append(counts[column.name] > schema.rows / FEWEST_ENTITIES, True)
        return np.where(is_usual[cells[column.name].index], BLANK, cells[column.name].index)

    def candidates() -> Iterator[IntArray]:
        yield from (key_of(column) for column in varied if not column.labels)
        for first, second in combinations(varied[:MOST_PAIRED], 2):
            if not (first.labels and second.labels):
                yield _joined(key_of(first), key_of(second))
        if len(columns) == sum(len(each) > 0 for each in counts.values()):  # rows may be duplicates
            whole_rows = np.zeros(schema.rows, np.int64)
            for column in columns:
                whole_rows = _joined(whole_rows, cells[column.name].index + 1)
            yield whole_rows

    found = [_beyond_chance(key, compared) for key in candidates()]
    return [key for evidence, key in sorted(found, key=lambda pair: -pair[0]) if evidence > 0]


def _beyond_chance(key: IntArray, compared: list[Cells]) -> tuple[float, IntArray]:
    """Keep the values of a key whose rows agree in too many columns for chance, and sum the evidence.

    Among n rows, about n^k / k! * p^(k - 1) sets of k rows would agree on values that have probability p.
    """
    sizes = np.bincount(key[key != BLANK], minlength=1)
    is_set = np.append(sizes > 1, False)  # the last is for a blank key
    rows = np.flatnonzero(is_set[key])
    if not len(rows):
        return 0.0, key
    rows, sizes = rows[key[rows].argsort()], sizes[sizes > 1]
    starts = sizes.cumsum() - sizes
    evidence = gammaln(sizes + 1) - sizes * np.log(len(key))
    expected_rows = np.full(len(sizes), float(len(key)))
    for column in compared:
        values, counts = column.index[rows], column.counts
        value, given = np.maximum.reduceat(values, starts), np.add.reduceat(values != BLANK, starts)
        agrees = (given > 1) & (np.add.reduceat(values == value.repeat(sizes), starts) == given)
        share = np.where(agrees, counts[value] / counts.sum(), 1)
        # Among many columns some agree by chance, so each must pay for having been picked.
        evidence += ((1 - given) * np.log(share) - np.log(len(compared) / 2)).clip(min=0) * agrees
        expected_rows *= share
    # Common values that merely go together, as zeros do, would often meet by chance too.
    is_entity = (evidence > 0) & (expected_rows < np.sqrt(sizes))
    kept = np.full(len(key), BLANK)
    kept[rows] = np.where(is_entity.repeat(sizes), key[rows], BLANK)
    return float(evidence[is_entity].sum()), kept


def _joined(first: IntArray, second: IntArray) -> IntArray:
    """A code for each pair of codes, which is blank where either is."""
    pairs = _codes(first * (second.max(initial=0) + 1) + second)
    return np.where((first == BLANK) | (second == BLANK), BLANK, pairs)


def _codes(keys: IntArray) -> IntArray:
    return np.unique(keys, return_inverse=True)[1]
