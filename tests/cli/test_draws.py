import io
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import statsmodels.formula.api as smf

from tests.support import simple_imputer
from treb import TrebError, TrebWarning, impute, pool
from treb.io import draws as stacked
from treb.io import limits
from treb.io.export import export
from treb.model import fitting


def as_text(file):
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def test_the_input_and_the_draws_are_stacked_for_mice(treb, survey):
    result = treb("impute", "survey.csv", "--draws", "8")
    long, given = as_text("survey.draws.csv"), as_text(survey).replace("NA", "")
    assert list(long) == [".imp", ".id", *given]
    assert long[".imp"].tolist() == [str(copy) for copy in range(9) for _ in range(40)]
    assert long[".id"].tolist() == [str(row) for row in range(1, 41)] * 9
    original, *draws = (copy[list(given)].reset_index(drop=True) for _, copy in long.groupby(".imp"))
    assert original.equals(given)
    for draw in draws:
        assert draw.where(given != "", "").equals(given)
        assert (draw == "").sum().tolist() == [1, 0, 0, 0, 1]
    assert len({draw["height"][37] for draw in draws}) > 1
    assert "Drew 3 cells in 3 columns, 8 times." in result.said
    assert 'long <- read.csv("survey.draws.csv", ' in result.err
    assert "--draws" not in result.err
    assert max(len(line) for line in result.err.splitlines() if "<-" not in line) <= 80


def test_one_seed_gives_one_answer(treb, survey):
    first, again, other = (
        treb("impute", "survey.csv", "--draws", "5", "-o", "-", "--seed", seed).out for seed in "112"
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("encoding", "bom", "in_r"),
    [("cp1252", "", "CP1252"), ("utf-8", "\ufeff", "UTF-8-BOM"), ("utf-16-le", "\ufeff", "UTF-16")],
)
def test_text_keeps_its_dialect_and_loses_its_notes(treb, encoding, bom, in_r):
    rows = [f'{2**70 + n};"Zürich;\nWest"; 1,50;007' for n in range(12)] + [f"{2**71};?; -200;007"]
    lines = ["Größen", 'key;"a;b";price;code', *rows[:3], ";;;", *rows[3:], "Source: ours"]
    Path("t.csv").write_bytes((bom + "\r\n".join(lines)).encode(encoding))
    declared = ("--category", "a;b", "--bounds", "price=0:")  # one value and blanks would be a tick box
    result = treb("impute", "t.csv", "--draws", "1", "--na", "-200", "--encoding", encoding, *declared)
    expected = ['.imp;.id;key;"a;b";price;code']
    for copy, last in enumerate([f"{2**71};;;007", f'{2**71};"Zürich;\nWest"; 1,50;007']):
        expected += [
            f"{copy};{number};{row}".replace("; ", ";") for number, row in enumerate([*rows[:-1], last], 1)
        ]
    assert Path("t.draws.csv").read_bytes() == (bom + "\r\n".join([*expected, ""])).encode(encoding)
    assert f'sep = ";", fileEncoding = "{in_r}"' in result.err


def test_between_spaces_a_blank_is_a_pair_of_quotes(treb):
    Path("t.data").write_text("a b\n" + "1  3\n2  3\n" * 5 + "?  3\n")
    assert treb("impute", "t.data", "--draws", "1", "-o", "-").out.splitlines()[11] == '0 11 "" 3'


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("d.tsv", lambda name: pd.read_csv(name, sep="\t", dtype={"zip": str}, na_filter=False)),
        ("d.parquet", pd.read_parquet),
        ("d.xlsx", lambda name: pd.read_excel(name, dtype={"zip": str})),
        ("d.sav", pd.read_spss),
        ("d.dta", pd.read_stata),
    ],
)
def test_every_format_gets_the_same_draws(treb, survey, name, read):
    survey.write_text(survey.read_text().replace("P2,male,182.2", "P2,male,<150"))
    expected = as_text(io.StringIO(treb("impute", "survey.csv", "--draws", "2", "-o", "-").out))
    assert treb("impute", "survey.csv", "--draws", "2", "-o", name).status == 0
    long = read(name).astype(object).fillna("")
    for column in ("id", "sex", "zip", "height"):
        found, wanted = (
            [str(cell).removesuffix(".0") for cell in table[column]] for table in (long, expected)
        )
        assert found == wanted


def test_parquet_keeps_its_types_and_a_named_code_becomes_null(treb):
    schema = pa.schema([pa.field("n", pa.int8(), nullable=False), ("big", pa.int64())])
    pq.write_table(pa.table([[1, 2] * 6 + [99], [2**60 + 1] * 13], schema), "t.parquet", compression="gzip")
    treb("impute", "t.parquet", "--draws", "1", "--na", "99")
    long = pq.read_table("t.draws.parquet")
    assert (long["n"].type, long["n"][12].as_py(), long["n"].null_count) == (pa.int8(), None, 1)
    assert long["big"].to_pylist() == [2**60 + 1] * 26
    assert pq.read_metadata("t.draws.parquet").row_group(0).column(0).compression == "GZIP"


def test_parquet_keeps_what_pandas_notes_of_its_columns(treb):
    pd.DataFrame({"n": pd.array([1, 2, None] * 6, "Int64"), "x": range(18)}).to_parquet("t.parquet")
    treb("impute", "t.parquet", "--draws", "1")
    assert pq.read_schema("t.draws.parquet").pandas_metadata == pq.read_schema("t.parquet").pandas_metadata


def test_spss_gets_its_own_layout(treb):
    frame = pd.DataFrame({"party": [1, 5] * 15 + [None, 99], "age": [20, 70] * 15 + [70, 20]})
    labels = {"party": {1: "left", 5: "right", 99: "refused"}}
    described = {"variable_value_labels": labels, "column_labels": ["Vote", "Age"]}
    pyreadstat.write_sav(frame, "it's.sav", missing_ranges={"party": [99]}, **described)
    result = treb("impute", "it's.sav", "--draws", "2")
    long, meta = pyreadstat.read_sav("it's.draws.sav", user_missing=True)
    assert list(long) == ["Imputation_", "party", "age"]
    assert long["Imputation_"].tolist() == [0] * 32 + [1] * 32 + [2] * 32
    assert long["party"].isna().tolist() == [row == 30 for row in range(96)]
    assert long["party"][31::32].tolist() == [99] * 3
    assert meta.variable_value_labels == {"Imputation_": {0: "Original data"}, **labels}
    assert meta.column_labels == ["Imputation Number", "Vote", "Age"]
    assert meta.missing_ranges == {"party": [{"lo": 99, "hi": 99}]}
    assert "  GET FILE='it''s.draws.sav'.\n  SPLIT FILE LAYERED BY Imputation_.\n" in result.err


def test_stata_gets_flong_with_soft_missing_values_to_impute(treb):
    frame = pd.DataFrame({"id": range(33), "pay": [1, 5] * 15 + [None, "a", "b"]})
    pyreadstat.write_dta(frame, "t.dta", missing_user_values={"pay": ["a", "b"]})
    result = treb("impute", "t.dta", "--draws", "1", "--na", ".a")
    long = pyreadstat.read_dta("t.draws.dta", user_missing=True)[0]
    assert list(long) == ["mi_m", "mi_id", "id", "pay"]
    assert long[["mi_m", "mi_id"]].to_numpy().tolist() == [[m, row] for m in (0, 1) for row in range(1, 34)]
    assert long["pay"].isna().tolist() == [row in (30, 31) for row in range(66)]
    assert long["pay"][32::33].tolist() == ["b", "b"]
    assert "mi import flong, m(mi_m) id(mi_id) imputed(pay) clear\n" in result.err


def test_statas_commands_use_the_written_names_and_make_text_numeric(treb, survey):
    survey.write_text(survey.read_text().replace("height", "height cm").replace("182.2", "<150"))
    assert treb("impute", "survey.csv", "--draws", "1", "-o", "d.dta").err.splitlines()[-2:] == [
        '  use "d.dta", clear',
        "  mi import flong, m(mi_m) id(mi_id) imputed(sex height_cm zip) clear",
    ]
    long, meta = pyreadstat.read_dta("d.dta")
    assert meta.variable_value_labels["zip"] == {1: "02134", 2: "10001"}
    assert np.isnan(long["height_cm"][2])
    assert long["height_cm"][42] < 150


def printed_commands(result):
    lines = result.err.partition("To open it in ")[2].splitlines()[1:]
    assert lines, result.err
    return [line.strip() for line in lines]


@pytest.fixture(scope="module")
def in_r():
    """Run the printed commands and then others, and return the lines that R prints."""
    check = [
        "Rscript",
        "-e",
        'quit(status = !all(nzchar(sapply(c("mice", "readxl"), \\(p) system.file(package = p)))))',
    ]
    if not os.environ.get("TREB_NEED_R") and (not shutil.which("Rscript") or subprocess.call(check)):
        pytest.skip("needs R, with mice and readxl")

    def run(result, *commands):
        Path("open.R").write_text("\n".join([*printed_commands(result), *commands]), encoding="utf-8")
        environment = os.environ | {"LC_ALL": "C.UTF-8"}
        done = subprocess.run(["Rscript", "open.R"], capture_output=True, encoding="utf-8", env=environment)
        assert not done.returncode, done.stderr
        return done.stdout.splitlines()

    return run


def study():
    """y rises with x, and every tenth row has a blank in each."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=80).round(2)
    frame = pd.DataFrame({"y": (x + rng.normal(size=80)).round(2), "x": x, "g": rng.integers(1, 4, 80)})
    return frame.mask(np.arange(80)[:, None] % 10 == [0, 1, 2])


def test_mice_pools_what_treb_pools(treb, in_r):
    frame = study()
    frame.loc[[5, 15, 25], ["x", "g"]] = -99, 9
    labels = {"g": {1: "low", 2: "middle", 3: "high", 9: "refused"}}
    pyreadstat.write_sav(frame, "t.sav", missing_ranges={"x": [-99], "g": [9]}, variable_value_labels=labels)
    result = treb("impute", "t.sav", "--draws", "5", "-o", "d.csv")
    printed = in_r(
        result,
        "pooled <- summary(mice::pool(with(imp, lm(y ~ x + g))))",
        'write.csv(pooled[c("term", "estimate", "std.error", "df")], row.names = FALSE)',
    )
    by_mice = pd.read_csv(io.StringIO("\n".join(printed)), index_col="term")
    draws = [copy for number, copy in pd.read_csv("d.csv").groupby(".imp") if number]
    assert all(draw[["x", "g"]].isna().sum().tolist() == [3, 3] for draw in draws)
    by_treb = pool([smf.ols("y ~ x + C(g)", draw).fit() for draw in draws])
    by_treb = pd.DataFrame(by_treb).set_index("term")[["estimate", "std_error", "df"]]
    np.testing.assert_allclose(by_mice.loc[["(Intercept)", "g2", "g3", "x"]], by_treb, rtol=1e-4)
    assert 0.5 < by_mice["estimate"]["x"] < 1.5


MESSY = {
    "body mass (kg)": ["70.5 kg", "refused", None, *(f"{60 + n}.5 kg" for n in range(21))],
    'size "x"': ["Small ", "small", None, '3" pipe', "it's é\\", "=big"] * 4,
    "zip": ["01", "02", None, "03"] * 6,
    "flag": ["true", "false", None] * 8,
    "day": ["31.01.2024", None, "13.02.2024"] * 8,
    "seen": ["2024-01-31 10:30", None, "2024-02-13 00:00"] * 8,
    "note": [f'3" pipe no {n}' if n else None for n in range(24)],
    "part": ["250.10", "250.1", "12E2"] * 8,
}


@pytest.mark.parametrize(("old", "new"), [("t.tsv", "d.tsv"), ("t.xlsx", "d.xlsx"), ("t.xlsx", "d.csv")])
def test_r_has_the_columns_that_were_modelled(treb, in_r, old, new):
    if old == "t.tsv":  # with no quoting
        rows = [MESSY, *zip(*MESSY.values(), strict=True)]
        Path(old).write_text("".join("\t".join(cell or "" for cell in row) + "\n" for row in rows), "utf-8")
    else:
        export(pa.table(MESSY), Path(old), Path(old))
    result = treb("impute", old, "--draws", "2", "-o", new, "--ignore", "part", "--date", "day")
    printed = in_r(
        result,
        "d <- mice::complete(imp, 2)",
        'say <- function(x) writeLines(paste(x, collapse = "|"))',
        "say(sapply(d, function(x) class(x)[1])); say(colSums(is.na(d)))",
        "say(levels(d[[2]])); say(levels(d$zip)); say(d[1, 1]); say(d$note[2])",
        "say(d$part[1:3]); say(d$seen[1])",
    )
    day = "POSIXct" if new == "d.xlsx" else "Date"
    assert printed[0] == f"numeric|factor|factor|logical|{day}|POSIXct|character|character"
    assert printed[1] == "1|0|0|0|0|8|1|0"
    assert sorted(printed[2].lower().split("|")) == ['3" pipe', "=big", "it's é\\", "small"]
    assert printed[3:] == ["01|02|03", "70.5", '3" pipe no 1', "250.10|250.1|12E2", "2024-01-31 10:30:00"]


def test_r_gets_durations_in_seconds_and_the_summary_names_a_lost_weight(treb, in_r):
    frame = pd.DataFrame({"spent": [159_300, -90.5, None] * 4, "w": [1, 2.5, 3] * 4})
    pyreadstat.write_sav(frame, "t.sav", variable_format={"spent": "TIME10.1"})
    data = Path("t.sav").read_bytes()
    Path("t.sav").write_bytes(data[:76] + b"\2" + data[77:])
    result = treb("impute", "t.sav", "--draws", "1", "-o", "d.csv")
    assert in_r(result, "cat(mice::complete(imp)$spent[1:3])") == ["159300 -90.5 NA"]
    assert "WEIGHT BY w" in result.said


@pytest.fixture
def graded(treb):
    grades = pd.Categorical(["low", "mid", None, "high"] * 5, ["low", "mid", "high"], ordered=True)
    pd.DataFrame({"grade": grades, "who": ["a", "b", "?", "a", "b"] * 4, "n": range(20)}).to_parquet(
        "t.parquet"
    )


@pytest.mark.usefixtures("graded")
def test_an_ordered_category_keeps_its_order(treb, in_r):
    result = treb("impute", "t.parquet", "--draws", "1", "-o", "d.csv")
    assert in_r(result, "g <- mice::complete(imp)$grade", "cat(is.ordered(g), anyNA(g), levels(g))") == [
        "TRUE FALSE low mid high"
    ]


@pytest.mark.usefixtures("graded")
@pytest.mark.parametrize(("name", "read"), [("d.sav", pyreadstat.read_sav), ("d.dta", pyreadstat.read_dta)])
def test_spss_and_stata_get_codes_in_order_and_blanks_as_missing(treb, name, read):
    treb("impute", "t.parquet", "--draws", "1", "-o", name)
    long, meta = read(name)
    assert meta.variable_value_labels["grade"] == {1: "low", 2: "mid", 3: "high"}
    assert long[["grade", "who"]].isna().sum().tolist() == [5, 4]


@pytest.mark.parametrize(("name", "read"), [("d.dta", pd.read_stata), ("d.parquet", pd.read_parquet)])
def test_only_declared_codes_arrive_as_missing(treb, name, read):
    frame = study()
    frame.loc[[5, 15, 25, 35, 45], ["x", "y"]] = -99, -999
    pyreadstat.write_sav(frame, "t.sav", missing_ranges={"x": [-99]})
    said = treb("impute", "t.sav", "--draws", "1", "-o", name).said
    assert "Declared missing codes are missing values in every copy" in said
    draw = read(name)[80:].reset_index()
    assert draw[["x", "y"]].isna().sum().tolist() == [5, 0]
    assert draw.y[[5, 15, 25, 35, 45]].tolist() == [-999] * 5


@pytest.mark.parametrize(
    ("name", "read"), [("t.sav", pd.read_spss), ("t.dta", pd.read_stata), ("t.parquet", pd.read_parquet)]
)
def test_text_that_was_modelled_as_values_arrives_as_values(treb, name, read):
    stamps = [f"2020-01-01T00:00:00.1234560{n:02}" for n in range(24)]
    cells = {"pay": MESSY["body mass (kg)"], "day": MESSY["day"], "stamp": stamps}
    export(pa.table(cells), Path(name), Path(name))
    assert treb("impute", name, "--draws", "1", "-o", f"d{name}").status == 0
    draw = read(f"d{name}")[24:].reset_index()
    assert (draw["pay"][0], draw["pay"].isna().tolist()[:3]) == (70.5, [False, True, False])
    assert (pd.Timestamp(draw["day"][0]), draw["stamp"].tolist()) == (pd.Timestamp("2024-01-31"), stamps)


def test_a_table_with_no_blanks_is_repeated(treb):
    Path("t.csv").write_text("a,b\n1,2\n")
    assert treb("impute", "t.csv", "--draws", "1", "-o", "-").out == ".imp,.id,a,b\n0,1,1,2\n1,1,1,2\n"


@pytest.mark.parametrize("model", [[], ["--model", "survey.treb"]])
def test_a_shift_moves_only_the_drawn_values(treb, survey, model):
    treb("fit", "survey.csv")
    plain, shifted = (
        treb("impute", "survey.csv", "--draws", "3", "-o", "-", *model, *shift)
        for shift in ([], ["--shift", "height=-7.5"])
    )
    before, after = (pd.read_csv(io.StringIO(result.out))["height"] for result in (plain, shifted))
    moved = (after - before).dropna().round(6)
    assert moved[moved != 0].to_dict() == {77: -7.5, 117: -7.5, 157: -7.5}
    assert "Shifted 1 cell of height by -7.5." in shifted.said


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (".imp", [], "adds a column named '.imp'"),
        (".id", ["-o", "d.parquet"], "adds a column named '.id'"),
        ("IMPUTATION_", ["-o", "d.sav"], "adds a column named 'IMPUTATION_'"),
        ("mi_id", ["-o", "d.dta"], "adds a column named 'mi_id'"),
        ("id", ["-o", "d.xlsx"], "d.xlsx would have 120"),
        ("id", ["--draws", "0"], "from 1 to 1,000"),
        ("id", ["--draws", "1001"], "from 1 to 1,000"),
        ("id", ["--shift", "height"], "COL=AMOUNT"),
        ("id", ["--shift", "height=inf"], "finite number"),
        ("id", ["--shift", "hieght=1"], "Did you mean 'height'?"),
        ("id", ["--shift", "sex=1"], "--shift names 'sex', whose labels have no order"),
        ("id", ["--shift", "height=1", "--shift", "height=2"], "twice"),
        ("id", ["--shift", "height=1", "--only", "sex"], "columns, which are none"),
    ],
)
def test_a_mistake_is_refused_before_training(treb, survey, monkeypatch, name, options, message):
    monkeypatch.setattr("treb.engines.create", lambda *settings: pytest.fail("training began"))
    monkeypatch.setattr("treb.io.export.MAX_SHEET_ROWS", 120)
    survey.write_text(survey.read_text().replace("id", name))
    result = treb("impute", "survey.csv", "--draws", "2", *options)
    assert (result.status, len(result.err.splitlines())) == (2, 1)
    assert message in result.err
    assert list(Path().iterdir()) == [Path("survey.csv")]


@pytest.mark.usefixtures("survey")
@pytest.mark.parametrize(("amount", "stopped"), [(-900, True), (-1, False)])
def test_the_summary_says_when_a_bound_stops_a_shift(treb, amount, stopped):
    said = treb("impute", "survey.csv", "--draws", "2", "--shift", f"height={amount}").said
    assert "Shifted 1 cell" in said
    assert ("no valid fill lies below" in said) is stopped


def test_the_options_of_a_sensitivity_analysis(treb):
    rows = np.arange(80)
    table = pd.DataFrame({"arm": np.where(rows % 2, "drug", "control"), "y": 10.5 + rows * 7 % 31})
    table["event: any"] = np.where(rows % 3, "no", "yes")
    table.loc[20:39, ["y", "event: any"]] = None
    table.to_csv("trial.csv", index=False)
    shifts = ["--shift", "y=100", "--shift", "event: any:yes=2", "--shift-if", 'arm == "drug"']
    result = treb("impute", "trial.csv", "--draws", "2", *shifts, "--reference", "arm=control", "--by", "arm")
    assert 'Shifted 10 cells of y by +100, where arm == "drug".' in result.said
    assert "by +2 in the log odds of yes" in result.said
    assert "as though its arm were control" in result.said
    drawn = pd.read_csv("trial.draws.csv").query("`.imp` > 0 and 20 < `.id` <= 40")
    assert ((drawn.y > 100) == (drawn.arm == "drug")).all()


def test_a_shareable_models_placeholders_are_no_levels(treb):
    towns = ["Zanzibar", *["Bern", "Oslo", ""] * 20]
    Path("t.csv").write_text("x,town\n" + "".join(f"{n * 7 % 31},{town}\n" for n, town in enumerate(towns)))
    treb("fit", "t.csv", "-o", "m.treb", "--no-donors")
    assert treb("impute", "t.csv", "--model", "m.treb", "--draws", "2", "-o", "d.dta").status == 0
    assert [*pyreadstat.read_dta("d.dta")[1].variable_value_labels["town"].values()] == [
        "Bern",
        "Oslo",
        "Zanzibar",
    ]


READERS = {
    "csv": pd.read_csv,
    "parquet": pd.read_parquet,
    "feather": pd.read_feather,
    "jsonl": lambda name: pd.read_json(name, lines=True),
    "xlsx": pd.read_excel,
    "sav": pd.read_spss,
    "dta": pd.read_stata,
}


def claims(extremes=True):
    """With `extremes`, there are code-like values, an outlier and a label that occurs once."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"price": rng.integers(20, 200, 120), "claim": rng.integers(100, 900, 120)})
    table = table.assign(degrees=rng.integers(10, 40, 120), town=rng.choice(["Bern", "Oslo"], 120))
    if extremes:
        table.loc[1:3, "price"], table.loc[5, "claim"] = 999, 250_000
        table.loc[6:8, "degrees"], table.loc[11, "town"] = -1, "Rome"
    return table.assign(claim=table.claim.mask(table.index % 9 == 0), town=table.town.mask(table.index == 20))


def copies_in(name, rows=120):
    long = READERS[name.rpartition(".")[2]](name)
    return [long[start : start + rows].reset_index(drop=True) for start in range(0, len(long), rows)]


def assert_observed_values_stay(table, copies):
    for copy in copies:
        for name, observed in table.items():
            assert copy[name][observed.notna()].tolist() == observed.dropna().tolist()
    assert copies[-1][list(table)].notna().all().all()


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("ending", READERS)
def test_outliers_and_code_like_values_are_in_every_copy(treb, ending, saved):
    export(pa.table(claims()), Path(f"t.{ending}"), Path(f"t.{ending}"))
    if saved:
        claims(extremes=False).to_csv("old.csv", index=False)
        treb("fit", "old.csv")
    said = treb("impute", f"t.{ending}", "--draws", "2", *(["--model", "old.treb"] if saved else [])).said
    assert "They stay" in said
    assert '"250000" (1) in claim' in said.replace("'", '"')
    copies = copies_in(f"t.draws.{ending}")
    assert len(copies) == 3
    assert_observed_values_stay(claims(), copies)


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
@pytest.mark.usefixtures("treb")
def test_outliers_and_code_like_values_are_in_every_copy_in_python():
    claims().to_csv("t.csv", index=False)
    fitted = simple_imputer().fit(claims(extremes=False))
    assert_observed_values_stay(claims(), fitted.draw(claims(), 2))
    for result in (impute(claims()), impute("t.csv"), impute(claims(), model=fitted)):
        result.write("d.csv", draws=2)
        assert_observed_values_stay(claims(), [*copies_in("d.csv"), *result.draw(2)])


def with_notes():
    table = claims().astype({"claim": object}).assign(claim_text="taken")
    table.loc[[1, 2], "claim"] = "see note", "12 kg"
    return table


@pytest.mark.parametrize("ending", READERS)
def test_text_among_numbers_is_kept_in_a_column_of_its_own(treb, ending):
    with_notes().to_csv("t.csv", index=False)
    said = treb("impute", "t.csv", "--draws", "2", "-o", f"d.{ending}").said
    assert "stay as typed" not in said
    assert "of 'claim' (2) are missing there in every copy" in said
    assert "the added column 'claim_text_'" in said
    for copy in (copies := copies_in(f"d.{ending}")):
        assert copy["claim_text_"].fillna("").tolist() == ["", "see note", "12 kg", *[""] * 117]
        assert (copy["claim"][5], copy["claim_text"][1]) == (250_000, "taken")
    assert np.flatnonzero(copies[2]["claim"].isna()).tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
@pytest.mark.usefixtures("treb")
def test_python_keeps_text_among_numbers_and_says_where():
    result = impute(with_notes())
    assert result.draw(1)[0]["claim"][1:3].tolist() == ["see note", "12 kg"]
    with pytest.warns(TrebWarning, match="added column 'claim_text_'"):
        result.write("d.parquet", draws=1)
    assert copies_in("d.parquet")[1]["claim_text_"][1:3].tolist() == ["see note", "12 kg"]


@pytest.mark.parametrize("ending", READERS)
def test_an_ignored_column_keeps_its_text_in_copy_0_too(treb, ending):
    with_notes().to_csv("t.csv", index=False)
    treb("impute", "t.csv", "--draws", "1", "--ignore", "claim", "-o", f"d.{ending}")
    assert [copy["claim"][1:3].tolist() for copy in copies_in(f"d.{ending}")] == [["see note", "12 kg"]] * 2


@pytest.mark.parametrize("name", ["d.csv", "d.xlsx"])
def test_mice_gets_the_outliers_and_no_column_of_stray_entries(treb, in_r, name):
    with_notes().drop(columns="claim_text").to_csv("t.csv", index=False)
    result = treb("impute", "t.csv", "--draws", "2", "-o", name)
    shown = "cat(names(d), d$price[2], as.integer(d$claim[6]), d$degrees[7], long$claim_text[2])"
    assert in_r(result, "d <- mice::complete(imp, 2)", shown) == [
        "price claim degrees town 999 250000 -1 see note"
    ]


def test_text_parquet_and_feather_are_written_one_copy_at_a_time(treb, survey, monkeypatch):
    numbered, held = stacked.Stack._add_columns, []

    def watched(self, table, number):
        held.append(pa.total_allocated_bytes())
        return numbered(self, table, number)

    monkeypatch.setattr(stacked.Stack, "_add_columns", watched)
    for name in ("d.csv", "d.parquet", "d.feather", "d.jsonl"):
        held.clear()
        assert treb("impute", "survey.csv", "--draws", "30", "-o", name).status == 0
        assert len(held) == 31
        assert held[-1] - held[5] < survey.stat().st_size


@pytest.mark.parametrize(("name", "memory"), [("d.csv", 1e6), ("d.xlsx", 3e6), ("d.sav", 5e6)])
def test_draws_that_cannot_fit_are_refused_before_training(treb, survey, monkeypatch, name, memory):
    monkeypatch.setattr("treb.engines.create", lambda *settings: pytest.fail("training began"))
    monkeypatch.setattr(limits, "memory_bytes", lambda: memory)
    result = treb("impute", "survey.csv", "--draws", "1000", "-o", name)
    assert (result.status, len(result.err.splitlines())) == (2, 1)
    assert "1,000 draws of this table need about" in result.err
    assert ("write .parquet or .csv" in result.err) is (name != "d.csv")
    assert list(Path().iterdir()) == [Path("survey.csv")]


@pytest.mark.usefixtures("treb")
@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
def test_python_refuses_more_frames_than_fit():
    with pytest.raises(TrebError, match="GB of memory"):
        impute(claims()).draw(10**12)
    with pytest.raises(TrebError, match="GB of memory"):
        simple_imputer().fit(claims()).draw(claims(), 10**12)


def exhaust_torch():
    import torch

    torch.empty(2**58)


@pytest.mark.parametrize(
    "exhaust", [lambda: np.empty(2**58), lambda: pa.allocate_buffer(2**60), exhaust_torch]
)
@pytest.mark.parametrize(
    "step", ["io.source.GridSource.__init__", "engines.create", "io.delimited._format_fields"]
)
def test_running_out_of_memory_ends_in_one_line_and_loses_nothing(treb, survey, monkeypatch, step, exhaust):
    monkeypatch.setattr(f"treb.{step}", lambda *arguments, **options: exhaust())
    Path("d.csv").write_text("old")
    result = treb("impute", "survey.csv", "--draws", "2", "-o", "d.csv", "--force")
    assert result.status == 2
    assert result.err.splitlines()[-1].startswith("Error: The memory ran out.")
    assert sorted(path.name for path in Path().iterdir()) == ["d.csv", "survey.csv"]
    assert Path("d.csv").read_text() == "old"


def test_draws_search_for_rules_once(treb, survey, monkeypatch):
    search, calls = fitting.with_found_rules, []
    monkeypatch.setattr(fitting, "with_found_rules", lambda *arguments: calls.append(1) or search(*arguments))
    assert treb("impute", "survey.csv", "--draws", "2").status == 0
    assert len(calls) == 1
