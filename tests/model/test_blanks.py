import numpy as np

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
