import numpy as np
import pyarrow as pa
import pytest

from tests.pipeline.support import sliced_parts, use_samples
from tests.support import SimpleEngine
from treb.model import fitting
from treb.pipeline.partitions import KeySample
from treb.pipeline.sampling import draw_sample, max_sample_rows
from treb.settings import Settings
from treb.table.schema import Keys, Kind
from treb.table.tables import open_table
from treb.table.typed import learn_schema, read_table

ROWS, SAMPLED = 20_000, 1_000


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    use_samples(monkeypatch, SAMPLED)


def sample_of(columns, size=3_000, seed=0, **keys):
    table = pa.table(columns)
    parts = sliced_parts(table, size)
    return draw_sample(parts, table.column_names, {}, seed, KeySample(parts, Keys(**keys)) if keys else None)


def fitted_on(columns):
    sample, settings = sample_of(columns), Settings(engine=SimpleEngine(donors=False))
    table = read_table(open_table(sample.table), settings, sample.scale)
    return fitting.fit(table, learn_schema(table, settings), settings)


def test_a_sample_is_bounded_even_and_the_same_for_any_parts():
    columns = {"x": np.arange(ROWS) / 7}
    sample = sample_of(columns)
    assert 0.9 * SAMPLED < len(sample.table) < 1.2 * SAMPLED
    assert np.bincount(sample.positions // 2_000).min() > 70
    assert sample.table["x"].to_pylist() == (sample.positions / 7).tolist()
    assert np.isin(sample_of(columns, size=7_000).positions, sample.positions).mean() > 0.95
    assert np.isin(sample_of(columns, seed=1).positions, sample.positions).mean() < 0.2


@pytest.mark.filterwarnings("ignore:These values look like codes")
def test_what_occurs_once_still_decides_its_column():
    rng, late = np.random.default_rng(0), np.arange(ROWS) == ROWS - 77
    codes = np.isin(np.arange(ROWS), [5_000, 12_000, 19_000])
    model = fitted_on(
        {
            "label": np.where(late, "rare", rng.choice(["a", "b"], ROWS)),
            "signed": np.where(late, -1.5, rng.integers(0, 500, ROWS)),
            "coded": np.where(codes, -999, rng.integers(0, 90, ROWS)),
            "lone": pa.array(np.full(ROWS, 3.5), mask=~late),
            "tick": pa.array(["x"] * ROWS, mask=late),
            "varies": np.where(late, 2, 7),
        }
    )
    label, signed, coded, lone, tick, varies = model.schema.columns
    assert label.labels == ("a", "b", "rare")
    assert (signed.domain.low < 0, signed.domain.decimals) == (True, 1)
    assert -999 < coded.fences.low < 0
    assert (lone.kind, tick.kind, varies.kind) == (Kind.TICK_BOX, Kind.TICK_BOX, Kind.NUMBER)


def test_a_sample_has_each_rare_postcode_or_shows_that_there_are_too_many():
    rows = np.arange(ROWS)
    few, many = (np.where(rows % 10, 10_115 + rows % 7, 20_000 + rows // 10 % codes) for codes in (60, 1_500))
    zip_code, postcode = fitted_on({"zip": few, "postcode": many, "x": rows % 9 / 2}).schema.columns[:2]
    assert (zip_code.kind, len(zip_code.labels), postcode.kind) == (Kind.CATEGORY, 67, Kind.IDENTIFIER)


def test_examples_add_little_to_the_sample_of_a_wide_table():
    columns = dict(enumerate(np.random.default_rng(0).normal(size=(60, ROWS)).round(3)))
    assert len(sample_of({f"x{at}": cells for at, cells in columns.items()}).table) < 1.25 * SAMPLED


def test_a_count_of_the_rows_is_still_an_identifier_and_a_sparse_measurement_is_not():
    rng = np.random.default_rng(0)
    sparse = pa.array(rng.integers(0, 1_500, ROWS), mask=rng.random(ROWS) > 0.04)
    schema = fitted_on({"serial": rng.permutation(ROWS), "cost": sparse}).schema
    assert [column.kind for column in schema.columns] == [Kind.IDENTIFIER, Kind.NUMBER]


def test_a_rule_is_found_in_the_sample_though_a_row_outside_it_breaks_it():
    a, b = np.random.default_rng(0).integers(1, 500, (2, ROWS))
    total = a + b + (np.arange(ROWS) == 15_001)
    assert 15_001 not in sample_of({"a": a, "b": b, "total": total}).positions
    assert [rule.text for rule in fitted_on({"a": a, "b": b, "total": total}).rulebook.rules] == [
        "total == a + b"
    ]


def test_scattered_groups_are_drawn_whole():
    keys = np.char.add("p", np.random.default_rng(0).permutation(np.arange(ROWS) // 10).astype(str))
    sample = sample_of({"patient": keys, "x": np.ones(ROWS)}, group=("patient",))
    sizes = np.unique(keys[sample.positions], return_counts=True)[1]
    assert 0.9 * SAMPLED < sizes.sum() < 1.1 * SAMPLED
    assert (sizes != 10).sum() <= 3  # the examples


@pytest.mark.parametrize("group", [(), ("site",)])
def test_long_series_are_drawn_in_stretches_from_all_over(group):
    steps = np.random.default_rng(0).permutation(ROWS)
    sample = sample_of({"site": steps // 10_000, "t": steps}, group=group, time=("t",))
    drawn = np.sort(steps[sample.positions])
    assert 0.9 * SAMPLED < len(drawn) < 1.1 * SAMPLED
    assert (np.diff(drawn) == 1).mean() > 0.9
    assert len(np.unique(drawn // 2_000)) >= 9


@pytest.mark.parametrize(("columns", "rows"), [(10, 250_000), (80, 250_000), (500, 40_000), (2_000, 10_000)])
def test_a_wide_table_keeps_enough_rows_to_learn_from(monkeypatch, columns, rows):
    monkeypatch.undo()
    assert max_sample_rows(columns, row_bytes=8 * columns) == rows


def test_a_sample_finds_blanks_that_do_not_apply_in_spite_of_exceptions():
    age = np.arange(ROWS) % 80
    wage = np.where((age < 16) & (np.arange(ROWS) % 997 > 0), np.nan, np.arange(ROWS) % 37)
    (rule,) = fitted_on({"age": age, "wage": wage}).rulebook.rules
    assert rule.text == "wage is blank if age < 16"
