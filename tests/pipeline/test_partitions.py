import numpy as np
import pyarrow as pa

from tests.pipeline.support import sliced_parts
from treb.io.spool import spool_in
from treb.pipeline.partitions import KeySample, cut_windows, sort_on_disk
from treb.table.schema import Keys


def cut(tmp_path, columns, keys, longest=100):
    table = pa.table(columns)
    parts = sliced_parts(table, 130)
    with spool_in(tmp_path) as spool:
        found = list(cut_windows(sort_on_disk(parts, KeySample(parts, keys), 100, spool), 100, longest, 10))
    owned = np.concatenate([window.positions[window.is_target] for window in found])
    assert sorted(owned) == list(range(parts.rows))
    for window in found:
        assert len(window.table) <= longest + 20
        assert window.table == table.take(np.sort(window.positions))
    return found


def test_a_group_that_fits_lies_in_one_window(tmp_path):
    rng = np.random.default_rng(0)
    keys = pa.array(rng.choice([f"g{n}" for n in range(30)], 1000), mask=rng.random(1000) < 0.3)
    found = cut(tmp_path, {"key": keys}, Keys(group=("key",)))
    seen = [key for window in found for key in window.table["key"].drop_null().unique().to_pylist()]
    assert len(seen) == len(set(seen)) == 30
    assert all(window.is_target.all() for window in found)


def test_a_long_series_is_cut_in_time_with_its_margins(tmp_path):
    steps = np.random.default_rng(0).permutation(1000)
    for window in cut(tmp_path, {"t": steps}, Keys(time=("t",))):
        own = steps[window.positions[window.is_target]]
        around = range(max(own.min() - 10, 0), min(own.max() + 11, 1000))
        assert sorted(steps[window.positions]) == list(around)


def test_a_group_that_outgrows_the_usual_window_gets_a_larger_one(tmp_path):
    keys = np.random.default_rng(0).permutation(np.repeat(np.arange(42), [300, 300, *[10] * 40]))
    found = cut(tmp_path, {"key": keys}, Keys(group=("key",)), longest=300)
    assert all(window.is_target.all() for window in found)
    assert sorted(len(window.table) for window in found if len(window.table) > 100) == [300, 300]
