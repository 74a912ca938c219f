"""Test a relation against chance. Each column is shuffled in turn, to see how often it would hold anyway."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treb.rules.columns import MAX_DISTINCT_COUNTS, Values, at_rows
from treb.rules.expressions import Relation
from treb.util.arrays import FloatArray
from treb.util.statistics import MIN_EVIDENCE, chernoff_evidence, log_binomial

SHUFFLES = 4  # of each column
MAX_SHUFFLED_ROWS = 50_000


@dataclass(frozen=True)
class PermutationTest:
    exceptions: float  # the share of the rows that break the relation
    chances: FloatArray  # (columns,): the share that keep it once that column is shuffled
    coarseness: float  # the greatest share that keep it though a cell has changed
    distinct_rows: int
    trials: int  # the rows that count as separate evidence

    @classmethod
    def run(cls, relation: Relation, values: Values) -> Self:
        """Test a relation on rows that have no blank. `values` has just its columns."""
        distinct = np.unique(np.column_stack(list(values.values())), axis=0)
        rng, rows = np.random.default_rng(0), len(values[relation.names[0]])
        repeated = at_rows(values, np.resize(np.arange(rows), min(SHUFFLES * rows, MAX_SHUFFLED_ROWS)))
        shuffled = {name: rng.permutation(repeated[name]) for name in values}
        holds = np.array([~relation.violated(repeated | {name: shuffled[name]}) for name in values])
        is_changed = np.array([shuffled[name] != repeated[name] for name in values])

        # Counts and flags repeat by chance. Measurements repeat together only in rows about the same thing.
        value_counts = [len(np.unique(column)) for column in distinct.T]
        are_flags = max(value_counts[1:]) == 2
        is_varied = len(values) == 2 or len(distinct) > max(MAX_DISTINCT_COUNTS, 2 * len(values))
        repeats_count = are_flags or (is_varied and min(value_counts) <= MAX_DISTINCT_COUNTS)
        return cls(
            exceptions=float(relation.violated(values).mean()),
            chances=holds.mean(axis=1).clip(min=1 / rows),
            coarseness=float((holds & is_changed).mean(axis=1).max()),
            distinct_rows=len(distinct),
            trials=rows if repeats_count else len(distinct),
        )

    def evidence(self, chance: float, parameters: int = 0) -> float:
        """Return -log p of so few exceptions. Each fitted parameter uses up one row."""
        return chernoff_evidence(self.trials - parameters, self.exceptions, chance)


def needed_evidence(searched_columns: int, named_columns: int) -> float:
    return float(MIN_EVIDENCE + log_binomial(searched_columns, named_columns))
