"""What the linear experts add to the network, on tables where it alone does badly."""

import numpy as np
import pandas as pd
import pytest

import treb
from treb.engines.cells import engine
from treb.engines.cells.blend import StackedQuantiles
from treb.engines.cells.tokens import Codebook
from treb.engines.forecast import LEVELS
from treb.engines.protocol import Snapshot

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")


def test_a_wide_panel_is_filled_on_each_rows_own_scale():
    rng = np.random.default_rng(0)
    size = 10 ** rng.uniform(6, 12, (150, 1))
    truth = pd.DataFrame(size * rng.lognormal(0.03, 0.01, (150, 10)).cumprod(axis=1)).round().add_prefix("y")
    table = truth.mask(rng.random(truth.shape) < 0.1)
    table.loc[size[:, 0] < 1e7, ["y0", "y1"]] = np.nan  # the small ones began to report late
    table.loc[140:] = np.nan
    result = treb.impute(table, effort="quick", verbose=False)
    assert (result.table / truth - 1).abs().max().max() < 0.12
    assert (result.accuracy.error < 0.2 * result.accuracy.baseline).all()


def wide_panel(values, **labels):
    return pd.DataFrame(labels).join(pd.DataFrame(values).add_prefix("y"))


@pytest.mark.parametrize("factor", [0.25, 3])
def test_a_break_in_a_few_rows_does_not_move_the_fills_of_the_others(factor):
    """Each area has a row in three units. Half of them began to report late, and two others have a break."""
    rng = np.random.default_rng(0)
    shares = rng.uniform(0.1, 0.5, (30, 1)) * rng.lognormal(0, 0.03, (30, 16)).cumprod(axis=1)
    shares[:2, :4] *= factor
    truth = np.vstack(
        [shares, shares * rng.uniform(2, 3, (30, 1)), shares * 10 ** rng.uniform(2, 4, (30, 1))]
    )
    is_late = np.tile(np.arange(30) >= 16, 3)
    values = np.where(is_late[:, None] & (np.arange(16) < 4), np.nan, truth)
    areas = [f"area {i}" for i in range(30)] * 3
    table = wide_panel(values, unit=np.repeat(["of output", "of spending", "million"], 30), area=areas)
    filled = treb.impute(table, effort="quick", verbose=False).table
    assert (filled.y3 / truth[:, 3])[is_late].between(0.85, 1.15).all()


def test_rows_of_changes_among_rows_of_levels_get_intervals_on_their_own_scale():
    rng = np.random.default_rng(0)
    levels = rng.lognormal(10, 0.6, (40, 1)) * rng.lognormal(0.02, 0.02, (40, 12)).cumprod(axis=1)
    truth = np.vstack([levels.round(), rng.normal(2, 2, (40, 12)).round(1)])
    values = np.where(rng.random(truth.shape) < 0.06, np.nan, truth)
    table = wide_panel(values, unit=np.repeat(["level", "change"], 40))
    cells = treb.impute(table, effort="quick", verbose=False).cells()
    cells["truth"] = truth[np.isnan(values)]
    changes, of_levels = cells[cells.row >= 40], cells[cells.row < 40]
    assert (changes.upper - changes.lower).max() < 100
    assert changes.truth.between(changes.lower, changes.upper).mean() > 0.8
    assert (of_levels.value / of_levels.truth - 1).abs().median() < 0.03


def test_profits_and_losses_of_any_size_keep_their_sign_and_size(tmp_path):
    rng = np.random.default_rng(0)
    profit = 10 ** rng.uniform(1, 6, 300) * rng.choice([1, 1, -1], 300)
    truth = pd.DataFrame({"before_tax": profit, "after_tax": profit * rng.uniform(0.7, 0.8, 300)})
    treb.Imputer(effort="quick").fit(truth[:200]).save(tmp_path / "model.treb")
    cells = treb.load(tmp_path / "model.treb").cells(truth[200:].assign(after_tax=np.nan))
    after_tax = truth.after_tax[200:].to_numpy()
    assert (cells.value / after_tax).between(0.8, 1.25).mean() > 0.9
    assert ((cells.upper - cells.lower) / np.abs(after_tax)).quantile(0.8) < 0.5


def test_a_lagged_column_is_read_from_the_row_before(tmp_path):
    rng = np.random.default_rng(0)
    level = rng.normal(size=301).cumsum().round(3)
    truth = pd.DataFrame({"day": range(300), "level": level[1:], "previous": level[:-1]})
    blank = (np.arange(300) % 6 == 3) & (level[1:] > level.min()) & (level[1:] < level.max())
    table = truth.assign(level=truth.level.mask(blank))
    treb.Imputer(time="day", effort="quick").fit(table).save(tmp_path / "model.treb")
    filled = treb.load(tmp_path / "model.treb").transform(table)
    assert (filled.level - truth.level)[blank].abs().mean() < 0.15  # 0.56 by interpolation


def test_a_label_that_many_numbers_each_hint_at():
    rng = np.random.default_rng(0)
    label = rng.integers(2, size=1080)
    shared = rng.normal(size=(1080, 1))
    values = 3 * shared + 0.3 * rng.normal(size=(1080, 8)) + 0.4 * label[:, None] * np.tile([1, -1], 4)
    table = pd.DataFrame(values).add_prefix("x").assign(label=np.array(["a", "b"])[label])
    filled = treb.Imputer(effort="quick").fit(table[:80]).transform(table[80:].assign(label=None))
    assert (filled.label == table.label[80:]).mean() > 0.9


def test_a_series_is_unsure_when_two_parts_of_its_sum_are_blank():
    rng = np.random.default_rng(0)
    parts = (rng.normal(size=(400, 3)).cumsum(axis=0) + 5 * rng.normal(size=(400, 3))).round(2)
    truth = pd.DataFrame(parts, columns=["a", "b", "c"]).assign(total=parts.sum(axis=1), day=range(400))
    imputer = treb.Imputer(time="day", effort="quick").fit(truth)
    table = truth.copy()
    table.loc[5::10, ["a", "b"]] = np.nan
    cells = imputer.cells(table).query("column == 'a'").set_index("row")
    assert truth.a[cells.index].between(cells.lower, cells.upper).mean() > 0.75


def test_an_expert_that_was_clipped_to_an_end_of_the_range_has_no_say():
    book = Codebook.from_numbers(np.arange(35.0, 374), 32)
    mixture, clipped = book.scale(90 + 25 * LEVELS)[None], np.full((1, len(LEVELS)), book.atoms[-1])
    stacked = StackedQuantiles.stack(book, mixture, [clipped], in_logs=False)
    assert stacked.average(np.array([0.0, 0, 1])).quantile(0.5) == pytest.approx(102.5)


class SineExpert:
    """Knows that the second column is a fast sine of the first, which the other experts cannot learn."""

    predictions_per_number = 1

    def __init__(self, frequency, codebooks):
        self.frequency, self.codebooks = frequency, codebooks

    @classmethod
    def fit(cls, data, context, neighbourhood):
        expert = cls(500.0, data.codebooks)
        targets = data.held_out.targets
        wanted = targets.column[:, None] == np.arange(len(data.codebooks))
        return expert, expert.predict(data.training.values[targets.row], wanted)

    @classmethod
    def restore(cls, snapshot, context):
        return cls(snapshot.settings["sine"], context.network.vocabulary.codebooks)

    def snapshot(self):
        return Snapshot({"sine": self.frequency}, {})

    def predictor(self, neighbourhood):
        return lambda request: self.predict(request.values, request.wanted)

    def predict(self, values, wanted):
        sine = np.sin(self.frequency * values[wanted[:, 1], :1]) + 0.01 * (LEVELS - 0.5)
        abstention = np.full((wanted[:, 0].sum(), len(LEVELS)), np.nan)
        by_column = {0: abstention, 1: self.codebooks[1].scale(sine)}
        return {j: [quantiles] for j, quantiles in by_column.items() if len(quantiles)}


def test_an_expert_that_is_added_to_the_list_is_fitted_saved_and_blended(monkeypatch, tmp_path):
    x = np.random.default_rng(0).normal(size=300)
    truth = pd.DataFrame({"x": x, "y": np.sin(500 * x)})

    def error():
        treb.Imputer(effort="quick", find_rules=False).fit(truth[:200]).save(tmp_path / "model.treb")
        filled = treb.load(tmp_path / "model.treb").transform(truth[200:].assign(y=np.nan))
        return (filled.y - truth.y[200:]).abs().median()

    assert error() > 0.3
    monkeypatch.setattr(engine, "EXPERTS", (*engine.EXPERTS, SineExpert))
    assert error() < 0.05
