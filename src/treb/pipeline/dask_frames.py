"""A Dask DataFrame: its partitions as parts to sample, and the lazy frame of its fills."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat
from dask.dataframe.utils import clear_known_categories

from treb.pipeline.order import Result, places_of
from treb.pipeline.workers import Broadcast, reusing_memory
from treb.settings import Settings
from treb.table.decoding import categories_with
from treb.table.schema import Column, Keys, Schema
from treb.table.tables import plain_name
from treb.table.values import spelling
from treb.table.writing import categories_like

PART, ROW, GROUP = "\0part", "\0row", "\0group"  # names that no table has
ROWS_APART = 2**40  # keeps the rows of different partitions apart, with no need to count them

Fill = Callable[[Any], Any]


class DaskParts:
    def __init__(self, frame: Any) -> None:
        self._frame = frame

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(self._frame.map_partitions(len).compute().tolist())]

    @property
    def rows(self) -> int:
        return self._starts[-1]

    def map(self, work: Callable[[Any, int], Result]) -> Iterable[Result]:
        pairs = zip(self._frame.to_delayed(), self._starts, strict=False)
        results: Iterable[Result] = dask.compute(*(dask.delayed(work)(part, first) for part, first in pairs))
        return results

    def joined(self, parts: Sequence[Any]) -> Any:
        return concat(list(parts), ignore_index=True)  # which unites the categories of a column


def filled_lazily(frame: Any, fill: Fill, schema: Schema, settings: Settings) -> Any:
    """`fill` completes a pandas frame. The result keeps the partitions, and the order of their rows."""
    meta = fill(frame._meta)
    open_ended = _may_gain_labels(meta, schema, settings.complete)
    meta = clear_known_categories(meta, list(open_ended), index=False)
    # As a task of its own, it goes to each worker once, and is made again if the last copy is lost.
    broadcast = dask.delayed(Broadcast.of(fill), traverse=False)
    if frame.npartitions == 1 or not (schema.keys.group or schema.keys.time):
        return frame.map_partitions(_filled, broadcast, meta=meta, enforce_metadata=False)
    tagged = _mapped(frame, _tagged, _tags(frame._meta, PART, ROW, GROUP), schema.keys, settings.na)
    together = tagged.shuffle(GROUP) if schema.keys.group else tagged.repartition(npartitions=1)
    filled = _mapped(together, _filled_together, _tags(meta, PART, ROW), broadcast)
    back = filled.set_index(PART, divisions=[*range(frame.npartitions), frame.npartitions - 1])
    restored = partial(_restored, names=meta.columns, open_ended=open_ended)
    return frame[list(open_ended)].map_partitions(
        restored, back, meta=meta, enforce_metadata=False, align_dataframes=False
    )


def _may_gain_labels(meta: Any, schema: Schema, complete: bool) -> dict[Any, Column]:
    """The categorical columns that lack a fitted label. Dask must not count on their categories."""
    fitted = {column.name: column for column in schema.columns}
    categorical = {name: fitted[plain_name(name)] for name in meta.select_dtypes("category")}
    return {
        name: column
        for name, column in categorical.items()
        if complete
        or not set() < set(map(spelling, column.labels)) <= set(map(spelling, meta[name].cat.categories))
    }


def _mapped(frame: Any, function: Callable[..., Any], meta: Any, *arguments: Any) -> Any:
    return frame.map_partitions(function, *arguments, meta=meta, enforce_metadata=False, clear_divisions=True)


def _tags(meta: Any, *names: str) -> Any:
    return meta.reset_index(drop=True).assign(**dict.fromkeys(names, np.zeros(0, np.int64)))


def _filled(part: Any, broadcast: Broadcast[Fill]) -> Any:
    with reusing_memory():
        return broadcast.opened()(part)


def _tagged(part: Any, keys: Keys, na: Any, partition_info: Any = None) -> Any:
    number = partition_info["number"]
    places = places_of(part, number * ROWS_APART, Keys(keys.group), na)
    tags = {PART: number, ROW: places["row"], GROUP: places["group"].astype(np.int64)}
    return part.reset_index(drop=True).assign(**tags)


def _filled_together(part: Any, broadcast: Broadcast[Fill]) -> Any:
    part = part.sort_values(ROW, ignore_index=True)
    filled = _filled(part.drop(columns=[PART, ROW, GROUP]), broadcast)
    return filled.assign(**{name: part[name] for name in (PART, ROW)})


def _restored(original: Any, filled: Any, names: Any, open_ended: Mapping[Any, Column]) -> Any:
    """A shuffle drops the categories of a column whose partitions do not agree on them."""
    filled = filled.sort_values(ROW).drop(columns=ROW).set_axis(original.index).set_axis(names, axis=1)
    for name, column in open_ended.items():
        own, values = original[name].cat, filled[name].astype(object)
        categories = categories_with(column, own.categories.tolist(), values.dropna().unique().tolist())
        filled[name] = pd.Categorical(values, categories_like(own.categories, categories), own.ordered)
    return filled
