import string

import numpy as np
import pandas as pd
import pytest

import treb
from tests.support import simple_imputer

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")


def made_up_words(count, rng, letters=string.ascii_lowercase, length=7):
    return np.array(["".join(word) for word in rng.choice(list(letters), (count, length))])


def jobs(rows=300, levels=("junior", "senior"), space=" ", letters=string.ascii_lowercase):
    """Each title is different, and one word in it sets the grade and the pay."""
    rng = np.random.default_rng(0)
    level = rng.integers(2, size=rows)
    titles = [
        space.join([word, levels[k]])
        for word, k in zip(made_up_words(rows, rng, letters), level, strict=True)
    ]
    pay = (30 + 40 * level + rng.normal(0, 3, rows)).round(1)
    return pd.DataFrame({"title": titles, "pay": pay, "grade": np.array(["low", "high"])[level]})


def catalogue(rows, brands):
    """The titles spell the brands in their own way."""
    rng = np.random.default_rng(0)
    brand = rng.choice(made_up_words(brands, rng), rows)
    things = rng.choice(["desk lamp", "drill", "rain jacket"], rows)
    titles = [
        f"{thing}, {name.upper()} {rng.integers(50)}cm" for thing, name in zip(things, brand, strict=True)
    ]
    return pd.DataFrame(
        {"title": titles, "brand": np.char.add(brand, " Ltd"), "price": rng.gamma(3, 9, rows).round(2)}
    )


def with_only_titles(table):
    return table.assign(**dict.fromkeys(table.columns.drop("title")))


@pytest.mark.parametrize(
    "language",
    [
        {},
        {"levels": ("младший", "старший"), "letters": "бвгджзклмн"},
        {"levels": ("助理", "经理"), "letters": "销售市场技术财务运营", "space": ""},
    ],
)
def test_a_title_informs_numbers_and_labels_in_any_language(language):
    table = jobs(**language)
    for column in ("pay", "grade"):
        old, new = table.loc[:249, ["title", column]], table.loc[250:, ["title", column]]
        filled = simple_imputer().fit(old).transform(with_only_titles(new))[column]
        assert (filled == new.grade).all() if column == "grade" else (filled - new.pay).abs().mean() < 4


def test_the_accuracy_the_intervals_and_the_draws_all_follow_the_text():
    table = jobs(500)[["title", "pay"]]
    holed = table.assign(pay=table.pay.mask(table.index < 150))
    result = treb.impute(holed, effort="quick")
    cells, truth = result.cells(), table.pay[:150]
    assert (cells.how == "estimated").all()  # a row with nothing but a text is not empty
    assert 0.8 < ((cells.lower <= truth) & (truth <= cells.upper)).mean() < 0.98
    assert (cells.upper - cells.lower).mean() < 15
    assert result.accuracy.error[0] == pytest.approx((cells.value - truth).abs().mean(), rel=0.3)
    assert all((drawn.pay[:150] - truth).abs().median() < 5 for drawn in result.draw(m=2))


def test_a_text_is_never_filled_and_a_row_without_one_is_unsure():
    imputer = treb.Imputer(effort="quick").fit(jobs()[["title", "grade"]])
    cells = imputer.cells(pd.DataFrame({"title": ["a senior", None], "grade": None}))
    assert cells[cells.column == "title"].how.tolist() == ["left"]
    with_text, without = cells[cells.column == "grade"].probability
    assert without < 0.75 < 0.9 < with_text


@pytest.mark.parametrize("brands", [40, 200])
def test_a_title_gives_any_label_that_it_spells_even_one_that_occurs_once(brands):
    table = catalogue(600, brands)
    old, new = table[:500], table[500:]
    filled = simple_imputer().fit(old).transform(with_only_titles(new))
    assert (filled.brand == new.brand)[new.brand.isin(old.brand)].all()


def test_the_prefix_of_a_key_gives_a_label():
    rng = np.random.default_rng(0)
    maker = rng.integers(12, size=240)
    keys = [f"{prefix}-{row:04}" for row, prefix in enumerate(made_up_words(12, rng, length=3)[maker])]
    table = pd.DataFrame({"title": keys, "range": np.where(maker % 3, "own", "other")})
    filled = simple_imputer().fit(table[:200]).transform(with_only_titles(table))
    assert filled.range.tolist() == table.range.tolist()


def test_a_label_is_told_from_a_longer_one_that_contains_it():
    table = catalogue(400, 40)
    is_pro = np.random.default_rng(1).random(400) < 0.5
    table["title"] = table.title.mask(is_pro, table.title.str.replace(r" (?=\d)", " Pro ", regex=True))
    table["brand"] = table.brand.str.removesuffix(" Ltd") + np.where(is_pro, " Pro", "")
    old, new = table[:320], table[320:]
    filled = simple_imputer().fit(old).transform(with_only_titles(new))
    assert (filled.brand == new.brand)[new.brand.isin(old.brand)].mean() > 0.95


def test_labels_that_seldom_repeat_are_filled_only_where_the_title_names_one():
    table = catalogue(800, 500)
    holed = table.assign(brand=table.brand.mask(table.index < 200))
    result = treb.impute(holed, effort="quick")
    is_known, filled = table.brand.isin(holed.brand), result.table.brand
    assert (filled == table.brand)[is_known].all()
    assert filled[~is_known].isna().mean() > 0.95
    assert (~is_known).sum() > 40
    assert "no text in its row names one of the known labels" in set(result.cells().reason)
    assert simple_imputer().fit(holed.drop(columns="title")).columns_.kind[0] == "identifier"


@pytest.mark.parametrize("brands", [5, 40])
@pytest.mark.parametrize("is_spelled", [True, False])
def test_a_title_of_an_unseen_label_makes_its_fill_unsure_whatever_the_row_says(brands, is_spelled):
    table = catalogue(600, brands)
    code = pd.factorize(table.brand)[0]
    table["price"] += 50 * code.clip(1)  # the unseen brand costs what another does
    if not is_spelled:
        table["brand"] = made_up_words(brands, np.random.default_rng(1))[code]
    holed = table.assign(brand=table.brand.mask((code == 0) | (table.index < 60)))
    cells = treb.impute(holed, effort="quick").cells()
    is_unseen = code[cells.row] == 0
    assert cells.probability[is_unseen].max() < 0.5
    assert cells.probability[~is_unseen].mean() > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_bands_with_exceptions_do_not_outrank_a_text_that_has_none(seed):
    table, rng = jobs(400), np.random.default_rng(0)
    is_exception = table.index % 130 == 0
    table["pay"] = np.where((table.grade == "high") != is_exception, 50, 0) + rng.uniform(0, 49, 400).round(1)
    imputer = simple_imputer(random_state=seed).fit(table)
    assert imputer.transform(table.assign(grade=None)).grade.tolist() == table.grade.tolist()


def test_the_spelling_of_very_many_labels_informs_even_for_a_new_one():
    table = jobs(200)[["title", "pay"]]
    imputer = simple_imputer(columns={"title": "category"}).fit(table)
    low, high = imputer.transform(pd.DataFrame({"title": ["new junior", "new senior"], "pay": None})).pay
    assert low < 40 < 60 < high


@pytest.mark.parametrize(
    "key",
    [
        lambda row, rng: f"ORD-{row:05}",
        lambda row, rng: f"{rng.choice(['web order', 'shop order'])} {row}",
        lambda row, rng: f"{'AB'[row % 2]}{row // 2:03}",
        lambda row, rng: rng.bytes(16).hex(),
        lambda row, rng: made_up_words(1, rng)[0],
    ],
)
def test_a_counter_or_a_random_key_informs_nothing_even_in_a_sorted_table(key):
    rng = np.random.default_rng(0)
    table = jobs(400).sort_values("pay").assign(title=[key(row, rng) for row in range(400)])
    assert not simple_imputer().fit(table).model_.text


def test_peoples_names_are_not_read():
    table = jobs().rename(columns={"title": "surname"})
    assert not simple_imputer().fit(table).model_.text


def test_an_excluded_or_ignored_text_informs_nothing():
    table = jobs()[["title", "pay"]]
    assert not simple_imputer(exclude={"pay": ["title"]}).fit(table).model_.text
    imputer = simple_imputer().fit(table)
    for later in ({"exclude": {"pay": ["title"]}}, {"exclude": None, "columns": {"title": "ignore"}}):
        assert imputer.set_params(**later).transform(with_only_titles(table)).pay.nunique() == 1


def test_only_the_private_file_reads_text(tmp_path):
    table, path = jobs(), tmp_path / "model.treb"
    imputer, new = treb.Imputer(effort="quick").fit(table), with_only_titles(table[:20])
    imputer.save(path)
    pd.testing.assert_frame_equal(treb.load(path).cells(new), imputer.cells(new))
    assert not any(b"senior" in file.read_bytes() for file in tmp_path.iterdir())
    (tmp_path / "model.treb.rows").unlink()
    assert b"vocabulary" not in path.read_bytes()
    assert treb.load(path).transform(new).grade.nunique() == 1


@pytest.mark.parametrize("title", ["", "7", "\ud83d", "senior " * 5_000, 12.5])
def test_any_new_text_can_be_read(title):
    new = pd.DataFrame({"title": pd.Series([title], dtype=object), "pay": None, "grade": None})
    assert simple_imputer().fit(jobs(100)).transform(new)[["pay", "grade"]].notna().all(axis=None)
