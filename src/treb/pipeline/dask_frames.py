"""Sample a Dask DataFrame by its partitions, and fill it lazily."""

from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat
from dask.dataframe.utils import clear_known_categories

from treb.model.estimates import fill_frame
from treb.model.fitted import FittedModel
from treb.pipeline.broadcast import Broadcast
from treb.pipeline.partitions import KeySample, Partitions, make_sort_keys
from treb.pipeline.sampling import Sample, draw_sample, max_sample_rows
from treb.settings import Settings
from treb.table.encoding import extend_categories
from treb.table.schema import Column, Keys, Schema
from treb.table.tables import categories_like, open_table, plain_name
from treb.table.typed import Declarations
from treb.table.values import label_text

PART, ROW, GROUP = "\0\0part", "\0\0row", "\0\0group"  # tags of each row, under names that no table has
MAX_PARTITION_ROWS = 2**40  # spacing the partitions by this orders their rows, with no need to count them


def sample_partitions(frame: Any, settings: Settings) -> Sample:
    names = open_table(frame._meta).names
    declared = Declarations.from_settings(settings, names)  # which checks them before any row is computed
    starts = [0, *accumulate(frame.map_partitions(len).compute().tolist())]
    partitions = Partitions(
        rows=starts[-1],
        map=lambda work: dask.compute(*map(dask.delayed(work), frame.to_delayed(), starts)),
        concatenate=partial(concat, ignore_index=True),  # which unites the categories of a column
    )
    key_sample = None
    if partitions.rows > max_sample_rows(len(names), 1) and (declared.keys.group or declared.keys.time):
        key_sample = KeySample(partitions, declared.keys, settings.na)
    return draw_sample(partitions, names, declared.kinds, settings.seed, key_sample, settings.na)


def fill_lazily(frame: Any, model: FittedModel, settings: Settings) -> Any:
    """Return a lazy filled copy of the frame, with the same partitions and the same order of rows."""
    fill, keys = partial(fill_frame, model, settings), model.schema.keys
    meta = fill(frame._meta)
    growing = _columns_that_may_gain_labels(meta, model.schema, settings.complete)
    meta = clear_known_categories(meta, list(growing), index=False)
    # As a task of its own, it goes to each worker once, and is made again if the last copy is lost.
    broadcast = dask.delayed(Broadcast(fill), traverse=False)
    if frame.npartitions == 1 or not (keys.group or keys.time):
        return frame.map_partitions(_fill_partition, broadcast, meta=meta, enforce_metadata=False)

    # Linked rows are shuffled to meet their groups, filled, and sent back to their partitions.
    options = {"enforce_metadata": False, "clear_divisions": True}
    tagged_meta = _with_empty_tags(frame._meta, PART, ROW, GROUP)
    tagged = frame.map_partitions(_tag_rows, keys, settings.na, meta=tagged_meta, **options)
    shuffled = tagged.shuffle(GROUP) if keys.group else tagged.repartition(npartitions=1)
    filled_meta = _with_empty_tags(meta, PART, ROW)
    filled = shuffled.map_partitions(_fill_tagged_rows, broadcast, meta=filled_meta, **options)
    returned = filled.set_index(PART, divisions=[*range(frame.npartitions), frame.npartitions - 1])
    restore = partial(_restore_partition, names=meta.columns, growing=growing)
    return frame[list(growing)].map_partitions(
        restore, returned, meta=meta, enforce_metadata=False, align_dataframes=False
    )


def _columns_that_may_gain_labels(meta: Any, schema: Schema, complete: bool) -> dict[Any, Column]:
    """Return the categorical columns that lack a fitted label. Dask must not count on their categories."""
    columns = {}
    for name in meta.select_dtypes("category"):
        column = schema.by_name[plain_name(name)]
        labels = set(map(label_text, column.labels))
        if complete or not labels or not labels <= set(map(label_text, meta[name].cat.categories)):
            columns[name] = column
    return columns


def _with_empty_tags(meta: Any, *names: str) -> Any:
    return meta.reset_index(drop=True).assign(**dict.fromkeys(names, np.zeros(0, np.int64)))


def _fill_partition(part: Any, broadcast: Broadcast) -> Any:
    return broadcast.apply(part)


def _tag_rows(part: Any, keys: Keys, na: Any, partition_info: Any = None) -> Any:
    number = partition_info["number"]
    sort_keys = make_sort_keys(part, number * MAX_PARTITION_ROWS, Keys(keys.group), na)
    tags = {PART: number, ROW: sort_keys["row"], GROUP: sort_keys["group"].astype(np.int64)}
    return part.reset_index(drop=True).assign(**tags)


def _fill_tagged_rows(part: Any, broadcast: Broadcast) -> Any:
    part = part.sort_values(ROW, ignore_index=True)
    filled = broadcast.apply(part.drop(columns=[PART, ROW, GROUP]))
    return filled.assign(**{PART: part[PART], ROW: part[ROW]})


def _restore_partition(original: Any, filled: Any, names: Any, growing: Mapping[Any, Column]) -> Any:
    """Give a partition back its order, its index, and the categories that the shuffle may have dropped."""
    filled = filled.sort_values(ROW).drop(columns=ROW).set_axis(original.index).set_axis(names, axis=1)
    for name, column in growing.items():
        dtype, values = original[name].dtype, filled[name].astype(object)
        categories = extend_categories(column, dtype.categories.tolist(), values.dropna().unique().tolist())
        filled[name] = pd.Categorical(values, categories_like(dtype.categories, categories), dtype.ordered)
    return filled
