"""Saving and loading a model's two files. `test_sharing.py` has what the first may hold."""

import json
import os
import pickle
import shutil
import stat
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from safetensors.numpy import load_file, save_file

import treb
from tests.support import animals, as_lists, simple_imputer, use_simple_engine
from treb.model import saving
from treb.table.schema import Kind
from treb.util.arrays import FloatArray
from treb.util.serialize import from_json, to_json

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.treb"


@pytest.fixture
def saved(path, simple_engine_by_name):
    treb.Imputer().fit(animals()).save(path)
    return path


def test_each_engine_fills_the_same_after_loading(fitted, path, monkeypatch):
    if fitted.engine.name == "simple":
        use_simple_engine(monkeypatch)
    fitted.save(path)
    loaded = treb.load(path)
    assert loaded.transform(animals(seed=1)) == fitted.transform(animals(seed=1))
    assert (loaded.columns_, loaded.accuracy_) == (fitted.columns_, fitted.accuracy_)
    assert loaded.engine == fitted.engine.name


@pytest.mark.usefixtures("simple_engine_by_name")
@pytest.mark.parametrize("na", [None, [np.int64(-5), "?"], {("a", 1): [-5]}])
def test_settings_and_unusual_columns_survive(path, na):
    table = pd.DataFrame(
        {
            ("a", 1): [1.5, -5, 2.5, 4, np.nan, 3],
            ("a", 2): pd.cut([1, 5, 9, 1, np.nan, 5], [0, 3, 6, 9]),
            ("b", 1): [Decimal("1.10"), Decimal("2.25"), None] * 2,
            ("b", 2): pd.array([2**62 + 1, 2**62 + 3, None] * 2),
            ("c", 1): [date(2024, 1, 1), date(2024, 3, 1), None] * 2,
        }
    )
    columns = {("a", 1): treb.Number(high=np.float32(3)), ("b", 2): "category", ("c", 1): "date"}
    imputer = treb.Imputer(columns=columns, na=na, strategy="mean", add_indicator=True, random_state=3)
    imputer.fit(table).save(str(path))
    loaded = treb.load(str(path))
    assert loaded.get_params() == imputer.get_params() | {"engine": "simple"}
    assert loaded.schema_ == imputer.schema_
    pd.testing.assert_frame_equal(loaded.transform(table), imputer.transform(table))


def test_an_imputer_without_a_model_survives(path):
    table = pa.table({"site": ["A", None]})
    simple_imputer().fit(table[:1]).save(path)
    assert as_lists(treb.load(path).transform(table)) == {"site": ["A", "A"]}


def rows_of(path):
    return path.with_name("model.treb.rows")


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir() if each.is_file()}


def test_the_rows_are_for_their_owner_only(saved):
    rows_of(saved).chmod(0o644)
    treb.Imputer().fit(animals()).save(saved)
    assert stat.S_IMODE(rows_of(saved).stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda rows, others: rows.unlink(), "There is no"),
        (lambda rows, others: rows.write_bytes(others), "belongs to another model"),
        (lambda rows, others: rows.write_bytes(rows.read_bytes()[:-9]), "cut short or damaged"),
        (lambda rows, others: rows.write_text("a,b"), "not a treb model"),
    ],
)
def test_rows_that_are_not_the_models_own_are_never_used(saved, spoil, cause):
    others = rows_of(saved).read_bytes()  # of the very same fit, even
    treb.load(saved).save(saved)
    assert treb.load(saved).model_.holds_rows
    spoil(rows_of(saved), others)
    with pytest.warns(treb.TrebWarning, match=f"{cause}.*fills without donors"):
        assert not treb.load(saved).model_.holds_rows


def test_a_link_to_a_model_finds_its_rows(saved):
    (link := saved.with_name("latest.treb")).symlink_to(saved)
    assert treb.load(link).model_.holds_rows


def test_the_rows_are_not_a_model(saved):
    with pytest.raises(treb.TrebError, match="private half"):
        treb.load(rows_of(saved))


def test_a_model_without_donors_takes_away_the_rows_of_the_one_that_it_replaces(saved):
    treb.Imputer(donors=False).fit(animals()).save(saved)
    assert list(contents(saved.parent)) == ["model.treb"]
    rows_of(saved).write_text("someone's notes")
    treb.load(saved).save(saved)
    assert rows_of(saved).read_text() == "someone's notes"


@pytest.mark.parametrize("failing", ["model.treb", "model.treb.rows"])
@pytest.mark.parametrize("replacing", [True, False])
def test_saving_is_all_or_nothing(saved, monkeypatch, failing, replacing):
    if not replacing:
        saved.unlink()
        rows_of(saved).unlink()
    before, move = contents(saved.parent), Path.replace

    def fail_or_move(source, target):
        if target.name == failing:
            raise OSError(28, "No space left on device")
        return move(source, target)

    monkeypatch.setattr(Path, "replace", fail_or_move)
    with pytest.raises(treb.TrebError, match="No space left"):
        treb.Imputer().fit(animals(seed=2)).save(saved)
    assert contents(saved.parent) == before


def states_during_save(imputer, path, monkeypatch):
    """Copies of the folder as a kill, which cleans nothing up, would leave it at each step of a save."""
    copies = []

    def after_copying(step):
        def run(*arguments, **options):
            copy = path.parent.with_name(f"{path.parent.name}-{len(copies)}")
            copies.append(shutil.copytree(path.parent, copy) / path.name)
            return step(*arguments, **options)

        return run

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "fsync"):
            patch.setattr(os, name, after_copying(getattr(os, name)))
        imputer.save(path)
    return copies


def test_a_whole_model_survives_two_killed_saves_in_a_row(saved, monkeypatch):
    first, second = (treb.Imputer(random_state=seed).fit(animals(seed=seed)) for seed in (1, 2))

    def seed_of(path):
        loaded = treb.load(path)
        assert loaded.model_.holds_rows
        for file in path.parent.glob("*.rows"):
            assert stat.S_IMODE(file.stat().st_mode) == 0o600 or not file.stat().st_size
        return loaded.random_state

    seen = set()
    for once in states_during_save(first, saved, monkeypatch):
        before = seed_of(once)
        seen |= {(before, seed_of(twice)) for twice in states_during_save(second, once, monkeypatch)}
        assert (seed_of(once), sorted(contents(once.parent))) == (2, ["model.treb", "model.treb.rows"])
    assert seen == {(0, 0), (0, 2), (1, 1), (1, 2)}


def test_rows_that_the_file_system_cannot_make_private_are_pointed_out(saved, monkeypatch):
    chmod = Path.chmod
    monkeypatch.setattr(Path, "chmod", lambda path, mode: chmod(path, 0o777))
    with pytest.warns(treb.TrebWarning, match="Others may be able to read"):
        treb.load(saved).save(saved)


def test_an_engine_that_could_not_be_loaded_is_refused(path):
    with pytest.raises(treb.TrebError, match="'simple' cannot be saved"):
        simple_imputer().fit(animals()).save(path)
    assert not contents(path.parent)


@dataclass(frozen=True)
class Inner:
    kind: Kind
    weights: FloatArray | None = None


@dataclass(frozen=True)
class Outer:
    by_column: Mapping[Hashable, tuple[Inner, ...]] = field(default_factory=dict)
    pair: tuple[Hashable, float] | None = None


def test_a_new_field_needs_only_its_type_and_a_default():
    arrays, record = {}, Outer({("a", 1): (Inner(Kind.DATE, np.ones(1)), Inner(Kind.EMPTY))}, (("b", 2), 0.5))
    plain = json.loads(json.dumps(to_json(record, "outer", arrays)))
    assert from_json(plain, Outer, arrays) == record
    assert from_json({}, Outer, {}) == Outer()


@pytest.mark.filterwarnings("error::treb.TrebWarning")
def test_without_donors_the_default_engine_saves_no_rows(path):
    imputer = treb.Imputer(effort="quick", donors=False).fit(animals(rows=83))
    imputer.save(path)
    assert all(
        not name.startswith("donors/") and 83 not in array.shape for name, array in load_file(path).items()
    )
    assert treb.load(path).transform(animals()) == imputer.transform(animals())


@pytest.mark.usefixtures("simple_engine_by_name")
def test_nothing_of_a_private_column_is_kept(path):
    private = {
        "email": [f"secret{row}@example.org" for row in range(80)],
        "note": [f"a secret remark, number {row}" for row in range(80)],
        "patient_id": [73_000_000 + 7 * row for row in range(80)],
        "ward": ["secret east", "secret west"] * 40,
    }
    imputer = simple_imputer(columns={"ward": "ignore"}).fit(animals().to_pandas().assign(**private))
    imputer.save(path)
    for kept in (*contents(path.parent).values(), pickle.dumps(imputer)):
        assert b"secret" not in kept
        assert b"7300" not in kept
    assert load_file(rows_of(path))["donors/rows"].shape == animals().shape


@pytest.mark.parametrize("kept", [0.01, 0.3, 0.999])
def test_a_cut_file(saved, kept):
    saved.write_bytes(saved.read_bytes()[: int(kept * saved.stat().st_size)])
    with pytest.raises(treb.TrebError, match="cut short or damaged"):
        treb.load(saved)


@pytest.mark.parametrize(
    "damage", [lambda data: data.replace(b"pig", b"pug"), lambda data: data[:-1] + b"\x07"]
)
def test_a_damaged_file(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(treb.TrebError, match="cut short or damaged"):
        treb.load(saved)


@pytest.mark.parametrize(
    "content", [b"", b"a,b\n1,2\n3,4\n", pickle.dumps({"a": 1}), json.dumps({"a": 1}).encode()]
)
def test_a_foreign_file(path, content):
    path.write_bytes(content)
    with pytest.raises(treb.TrebError, match="not a treb model"):
        treb.load(path)


def test_another_programs_safetensors(path):
    save_file({"weight": np.ones(3)}, path)
    with pytest.raises(treb.TrebError, match="not a treb model"):
        treb.load(path)


def test_a_newer_file(saved):
    saved.write_bytes(saved.read_bytes().replace(b'"treb_format":"4"', b'"treb_format":"5"'))
    with pytest.raises(treb.TrebError, match=r"format 5, newer.*Upgrade"):
        treb.load(saved)


def test_a_sound_file_with_the_wrong_description(path):
    path.write_bytes(saving._ModelFile({"settings": {}}, {}).to_bytes())
    with pytest.raises(treb.TrebError, match="does not describe a model"):
        treb.load(path)


@pytest.mark.usefixtures("simple_engine_by_name")
def test_a_path_that_cannot_be_used(tmp_path):
    for unusable in (tmp_path, tmp_path / "absent" / "model.treb"):
        with pytest.raises(treb.TrebError, match="Cannot read"):
            treb.load(unusable)
        with pytest.raises(treb.TrebError, match="Cannot write"):
            simple_imputer().fit(animals()).save(unusable)
