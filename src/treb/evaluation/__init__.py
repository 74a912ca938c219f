"""Hide observed cells, fill them with treb and with baseline imputers, and compare the errors.

`run.py` has the steps. The command line reads the options below, so this module imports nothing slow.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import StrEnum
from numbers import Integral, Real

from treb.errors import TrebError


class Missing(StrEnum):
    """The mechanisms by which cells can be hidden."""

    MCAR = "mcar"
    MAR = "mar"
    MNAR = "mnar"
    LIKE_MINE = "like-mine"
    COLUMN = "column"
    OUTAGES = "outages"


class Baseline(StrEnum):
    """The imputers that treb is compared with, which are functions in `baselines.py` and `series.py`."""

    CONSTANT = "constant"
    KNN = "knn"
    ITERATIVE = "iterative"
    MISSFOREST = "missforest"
    LIGHTGBM = "lightgbm"
    INTERPOLATION = "interpolation"
    SEASONAL = "seasonal"
    REGRESSION = "regression"
    STL = "stl"


FOR_SERIES = (Baseline.INTERPOLATION, Baseline.SEASONAL, Baseline.REGRESSION, Baseline.STL)


@dataclass(frozen=True)
class Setup:
    missing: str = Missing.MCAR.value
    rate: float = 0.2
    hide: tuple[Hashable, ...] = ()  # the columns that lose cells; by default, all that treb predicts
    against: tuple[str, ...] | None = None  # by default, all that suit the table
    time_budget: float = 300.0  # seconds for each baseline
    max_rows: int = 50_000

    def __post_init__(self) -> None:
        if self.missing not in list(Missing):
            raise TrebError(f"missing must be one of {', '.join(Missing)}, not {self.missing!r}.")
        if not isinstance(self.rate, Real) or not 0 < float(self.rate) < 1:
            raise TrebError(f"The rate must lie between 0 and 1, such as 0.2, not {self.rate!r}.")
        if unknown := [name for name in self.against or () if name not in list(Baseline)]:
            raise TrebError(f"The imputers to compare with are {', '.join(Baseline)}, not {unknown[0]!r}.")
        if not isinstance(self.time_budget, Real) or not float(self.time_budget) > 0:
            raise TrebError(f"The time budget must be a number of seconds above 0, not {self.time_budget!r}.")
        if not isinstance(self.max_rows, Integral) or self.max_rows < 2:
            raise TrebError(f"`max_rows` must be a whole number of at least 2, not {self.max_rows!r}.")
