"""The settings of fitting and filling, checked as far as they can be without a table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from treb.engines import EFFORTS
from treb.errors import TrebError

SEED_LIMIT = 2**32  # every seed is below this
DEFAULT_LEVEL = 0.9  # the probability of an interval
SWITCHES = ("find_rules", "find_links", "past_only", "donors", "add_indicator", "complete")
CHOICES: dict[str, tuple[object, ...]] = {
    "effort": EFFORTS,
    "strategy": ("median", "mean"),
    "censored": ("leave", "fill"),
    "verbose": (True, False, "auto"),
    "decimal": (".", ",", None),
    "day_first": (True, False, None),
    **dict.fromkeys(SWITCHES, (True, False)),  # the text "False" would count as true
}


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """The settings as they were given, which `Imputer` takes and documents."""

    effort: str = "normal"
    strategy: str = "median"
    engine: Any = "cells"
    columns: Mapping[Any, Any] | None = None
    only: Any = None
    na: Iterable[Any] | Mapping[Any, Any] | None = None
    decimal: str | None = None
    day_first: bool | None = None
    rules: Sequence[str] | None = None
    find_rules: bool = True
    structural: str | Mapping[Any, str] | None = None
    censored: str = "leave"
    by: Any = None
    exclude: Mapping[Any, Any] | None = None
    group: Any = None
    time: Any = None
    find_links: bool = False
    past_only: bool = False
    max_gap: int | None = None
    donors: bool = True
    add_indicator: bool = False
    complete: bool = False
    device: str = "auto"
    random_state: int | np.random.Generator | np.random.RandomState | None = 0
    verbose: bool | str = "auto"


@dataclass(kw_only=True)
class Settings(Parameters):
    """Parameters that have been checked."""

    def __post_init__(self) -> None:
        for name, value in self.as_dict().items():
            is_scalar = value is None or np.isscalar(value)
            if name in CHOICES and not (is_scalar and value in CHOICES[name]):
                choices = ", ".join(map(str, CHOICES[name]))
                raise TrebError(f"`{name}` must be one of {choices}, not {value!r}.")
            if any(isinstance(part, Iterator) for part in _values_of(value)):
                raise TrebError(f"`{name}` is read more than once, so give a list in place of the iterator.")
        if isinstance(self.random_state, Integral) and self.random_state < 0:
            raise self._seed_error()
        if self.structural is not None:
            for choice in _values_of(self.structural):
                if not isinstance(choice, str) or choice not in ("leave", "fill"):
                    raise TrebError(
                        f"`structural` is leave or fill, for all columns or by column, not {choice!r}."
                    )
        if not isinstance(self.exclude, Mapping | None):
            raise TrebError(f"`exclude` must be a dict such as {{'y3': ['status']}}, not {self.exclude!r}.")
        if self.max_gap is not None and (not isinstance(self.max_gap, Integral) or self.max_gap < 1):
            raise TrebError(f"`max_gap` must be a number of rows, from 1, not {self.max_gap!r}.")

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SETTING_NAMES}

    @cached_property
    def seed(self) -> int:
        try:
            return int(np.random.default_rng(self.random_state).integers(SEED_LIMIT))
        except (TypeError, ValueError):
            raise self._seed_error() from None

    def _seed_error(self) -> TrebError:
        return TrebError(f"`random_state` must be a whole number from 0, not {self.random_state!r}.")


SETTING_NAMES = tuple(field.name for field in fields(Settings))


@dataclass(frozen=True)
class Scenario:
    """How draws are to depart from missing at random. `Imputer.draw` says what each means."""

    shift: Mapping[Any, Any] | None = None
    shift_if: str | None = None
    reference: Mapping[Any, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.shift, Mapping | None):
            kind = type(self.shift).__name__
            raise TrebError(f"`shift` must be a dict from column names to amounts, not a {kind}.")
        if not isinstance(self.shift_if, str | None):
            raise TrebError(f"`shift_if` is a condition in text, such as 'age < 65', not {self.shift_if!r}.")
        if self.shift_if and not self.shift:
            raise TrebError("`shift_if` picks the rows that are shifted, so it needs a `shift`.")
        if not isinstance(self.reference, Mapping | None):
            raise TrebError(
                f"`reference` must be a dict such as {{'arm': 'control'}}, not {self.reference!r}."
            )


def check_level(level: object) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise TrebError(f"`level` must lie between 0 and 1, such as 0.9, not {level!r}.")
    return float(level)


def as_tuple(setting: Any) -> tuple[Any, ...]:
    """Return the values of a setting that takes nothing, one value or a collection of them."""
    if setting is None:
        return ()
    if isinstance(setting, Iterable) and not isinstance(setting, str):
        return tuple(setting)
    return (setting,)


def _values_of(setting: Any) -> Iterable[Any]:
    """Return the values of a setting that is given either once or by column."""
    return setting.values() if isinstance(setting, Mapping) else [setting]
