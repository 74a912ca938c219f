import numpy as np
import pandas as pd
import pytest

from tests.support import SimpleModel, animals, simple_imputer


def test_the_engine_is_asked_in_chunks_and_only_for_cells_that_will_be_filled(monkeypatch, recwarn):
    imputer = simple_imputer(columns={"species": "input"}, find_rules=False).fit(animals())
    at_once = imputer.transform(animals())
    asked, forecast = [], SimpleModel.forecast

    def spy(model, values, wanted):
        asked.append(wanted)
        return forecast(model, values, wanted)

    monkeypatch.setattr(SimpleModel, "forecast", spy)
    monkeypatch.setattr("treb.model.forecasts.CHUNK_CELLS", 10)
    assert imputer.transform(animals()) == at_once
    assert all(wanted.sum() < 10 + 4 and wanted.any(axis=1).all() for wanted in asked)
    blanks = [column.null_count for column in animals().columns]
    assert np.vstack(asked).sum(axis=0).tolist() == [0, *blanks[1:]]


@pytest.mark.parametrize(("old", "new"), [("no", "yes"), (55, 65)])
def test_a_column_with_one_fitted_value_is_only_as_sure_as_the_new_rows_make_it(old, new, recwarn):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    imputer = simple_imputer().fit(table.assign(limit=old))

    def last_cell(*seen):
        return imputer.cells(table[: len(seen) + 1].assign(limit=[*seen, None])).iloc[-1]

    assert (last_cell().value, last_cell().probability) == (old, 0.5)
    assert "only value" in last_cell().reason
    assert last_cell(*[old] * 17, new).probability == pytest.approx(0.9)
    changed = last_cell(old, new, new)
    assert changed.how == "left"
    assert "show others" in changed.reason
