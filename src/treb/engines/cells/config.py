"""How much work a table gets: every size that depends on the effort or on the table's shape."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from treb.engines.cells.network import Shape
from treb.engines.cells.train import Schedule

SMALL_TABLE = 2500  # rows: below this, one member's held-out cells are too few to steer by
FEW_ROWS = 500  # below this, half the shortlist and narrow heads do as well
FEW_OUTPUTS = 12  # with more, wide heads are most of a small network's work
LARGE_TABLE = 10_000  # rows: from here the steps limit the network more than the rows do
MOST_ATTENDING_COLUMNS = 64  # its cost grows with their square
USUAL_COLUMNS = 10  # a small table with more has more relations to learn, and takes them more gently
ENOUGH_HELD_OUT = (12_000, 40_000)  # cells: 2% of the table, within these bounds
ENOUGH_PER_COLUMN = 100  # in a wide table
MOST_DONOR_CELLS = 2_000_000
FOCUS = 0.7  # the steps fall by this power of the share of the columns that are predicted
SOAP_PACE = 2.2  # times the learning rate
TREND_EXAMPLES = 2500
ALWAYS_AFFORDABLE = 100  # steps: fewer would save a moment and lose plain relations
GPU_BATCH, GPU_STEPS = 4, 0.5  # times the CPU's, on a large table


@dataclass(frozen=True)
class Effort:
    steps: float  # multiplies the network's training
    examples: float  # multiplies those that the attention and the trends learn from
    width: float  # multiplies the row layer's
    members: tuple[int, int]  # on a small table, and on others
    shortlist: int
    reach: int  # how many donors a search reads
    donors: int
    self_attention: bool = False  # on a large table


EFFORTS = {
    "quick": Effort(0.55, 0.3, 0.67, (2, 1), shortlist=16, reach=1024, donors=32_768),
    "normal": Effort(1.0, 1.0, 1.0, (4, 1), shortlist=32, reach=2048, donors=131_072),
    "best": Effort(2.0, 2.0, 1.5, (8, 2), shortlist=64, reach=8192, donors=262_144, self_attention=True),
}


@dataclass(frozen=True)
class Hyperparameters:
    bins: int
    shape: Shape
    schedule: Schedule
    held_out_share: float
    attention_batches: int
    shortlist: int
    each_side: int  # how many neighbours the attention reads
    trend_examples: int  # for each column
    reach: int
    donors: int

    @classmethod
    def of(cls, effort: Effort, rows: int, columns: int, outputs: int, on_gpu: bool = False) -> Self:
        def by_rows(*points: float) -> float:
            """Interpolate between the values for 10, 50, 300, 1,000, 5,000, 20,000 and 200,000 rows."""
            return float(np.interp(math.log(rows), np.log([10, 50, 300, 1e3, 5e3, 2e4, 2e5]), points))

        small, large = rows < SMALL_TABLE, rows >= LARGE_TABLE
        members = effort.members[0 if small else 1]
        enough = max(np.clip(0.02 * rows * columns, *ENOUGH_HELD_OUT) / columns, ENOUGH_PER_COLUMN)
        attends = effort.self_attention and large and columns <= MOST_ATTENDING_COLUMNS
        breadth = np.clip(columns / USUAL_COLUMNS, 0.7, 1.5) if small and rows > 600 else 1.0
        share = outputs / columns
        steps = by_rows(40, 70, 100, 175, 450, 950, 2400)
        schedule = Schedule(
            steps=round(max(effort.steps * breadth * share**FOCUS * steps, min(steps, ALWAYS_AFFORDABLE))),
            batch=16 * round(by_rows(1, 2, 5, 8, 16, 32, 32)),
            lr=by_rows(6, 6, 7.5, 9, 8, 6, 5) / 1000 / max(1, breadth) * (SOAP_PACE if large else 1),
            dropout=by_rows(0.2, 0.2, 0.2, 0.2, 0.15, 0, 0),
            masking=0.5 if large else 0.4,
            soap=large,
        )
        if on_gpu and large:  # a GPU takes about as long over a small batch as over a large one
            schedule = replace(
                schedule, steps=round(GPU_STEPS * schedule.steps), batch=GPU_BATCH * schedule.batch
            )
        return cls(
            bins=int(np.clip(2 * rows**0.5, 16, 64)),
            shape=Shape(
                members,
                cell_width=16 if attends else 8,
                row_width=16 * round(effort.width * by_rows(4, 4, 4, 4, 7, 8, 12)),
                head_width=16 if large or (rows >= FEW_ROWS and outputs <= FEW_OUTPUTS) else 8,
                row_layers=1,
                passes=8 if small else 4,
                attention_layers=int(attends),
            ),
            schedule=schedule,
            held_out_share=min(0.1 if small else 0.06, enough / rows / members),
            attention_batches=max(
                4, round(effort.examples * breadth * share * by_rows(4, 8, 14, 32, 100, 170, 280))
            ),
            shortlist=effort.shortlist // (2 if rows < FEW_ROWS else 1),
            each_side=2 + effort.shortlist // 8,
            trend_examples=round(effort.examples * TREND_EXAMPLES),
            reach=effort.reach,
            donors=min(effort.donors, MOST_DONOR_CELLS // columns),
        )

    def for_sharing(self) -> Self:
        """Without donors the attention has only the neighbours' heads to train."""
        return replace(self, donors=0, attention_batches=max(4, self.attention_batches // 3))
