import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest

import treb
from treb.pipeline.job import Job

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")

PASSWORDS = ["hunter2", "letmein", "dragon", "sunshine"]
USERS = ["jsmith", "aeze", "twrona", "bj77", "olu.a"]
LOOSE_DATES = ["3rd March 61", "Spring 1950", "ca. 1944", "1/2/?", "12 Mar", "1961"]
FIRSTS, LASTS = ["Anna", "Bo", "Quirin", "Tamsin", "Omar"], ["Quill", "Varga", "Oduya", "Lindqvist"]
NAMES = [f"{first} {last}" for first, last in product(FIRSTS, LASTS)]
NUMBERS = np.random.default_rng(0).integers(1000, 10_000, 20).tolist()


def repeated(name, values):
    return pd.DataFrame({name: [*values * 6, None], "amount": np.arange(6 * len(values) + 1) % 17 / 2})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("col3", NAMES),
        ("col3", [name.upper() for name in NAMES]),
        ("col3", [", ".join(name.split()[::-1]) for name in NAMES]),
        ("col3", [f"Dr. {last}" for last in LASTS]),
        ("col3", [f"Q. {last}" for last in LASTS]),
        ("col3", ["José de la Peña Ruiz", "Inés Ferrán", "Björn Åkesson", "Øyvind Tveit"]),
        ("col3", ["Иван Кузин", "Ольга Лапина", "Сергей Волков"]),
        ("col3", [family + given for family, given in product("王李张", ["小明", "芳", "建国"])]),
        ("col3", ["Anna", "Peter", "Maria", "Quirin"]),
        ("Käufer", [f"Quirin {last}{letter}" for last, letter in product(LASTS, "aeio")]),
        ("who", ["Thandiwe Nguyen", "Radoslav Müller", "Tuan Rossi", "Quirin Quill"]),
        ("name", [f"{first} {last}" for first, last in product(["Zora", "Bram", "Elowen", "Kit"], LASTS)]),
        ("acct_no", NUMBERS),
        ("account", [f"AC-{n}" for n in NUMBERS]),
        ("Nachname", LASTS),
        ("nom du client", LASTS),
        ("userName", ["qv", "tl", "oo"]),
        ("col3", ["anna@example.org"]),
        ("col3", ["unknown", "anna@example.org", "Bo Quill <bo@example.org>"]),
        ("col3", [f"(212) 555-{n}" for n in NUMBERS]),
        ("col3", [f"+44 20 7946 {n}" for n in NUMBERS]),
        ("col3", [f"000-12-{n}" for n in NUMBERS]),
        ("col3", [f"4111 1111 1111 {n}" for n in NUMBERS]),
        ("col3", [f"**** {n}" for n in NUMBERS]),
        ("col3", [f"XX00 TEST 7300 0000 {n}" for n in NUMBERS]),
        ("col3", [5_550_100_000 + n for n in NUMBERS]),
        ("Teléfono", [f"555-{n}" for n in NUMBERS]),
        ("Kontonummer", [120_000 + n for n in NUMBERS]),
        ("col3", [f"{n} Quill Street" for n in NUMBERS]),
        ("col3", [f"Lindenstraße {n % 90}" for n in NUMBERS]),
        ("col3", [f"{n % 90} rue des Lilas, 75011 Paris" for n in NUMBERS]),
        ("home_address", [f"Quillhof {n % 90}" for n in NUMBERS]),
        ("col3", ["12 Quill Street", "4 Park Lane", "7 Elm Road"]),
        ("col3", [f"{n % 90} quill lane" for n in NUMBERS]),
        ("patient_id", [1, 2, 3, 4]),
        ("patient", [f"P{n}" for n in NUMBERS]),
        ("customer", [f"Customer {n}" for n in range(20)]),
        ("患者编号", NUMBERS),
        ("patientid", NUMBERS),
        ("user_id", USERS),
        ("home_phone_2", [f"555-{n}" for n in NUMBERS]),
        ("address line 1", [f"Quillhof {n % 90}" for n in NUMBERS]),
        ("password", ["hunter2", "letmein"]),
        ("Passwort", ["sonne", "schatz", "hallo"]),
        ("password_hash", [f"9f{n}c" for n in NUMBERS]),
        ("apiKey", [f"k-{n}" for n in NUMBERS]),
        ("PIN", NUMBERS),
        *((name, PASSWORDS) for name in ("user_pass", "pass", "mot de passe", "adminPass")),
        ("pass", NUMBERS),
        *((name, USERS) for name in ("user", "uname", "Benutzer")),
        *((name, LOOSE_DATES) for name in ("dob", "born", "date de naissance", "patientdob")),
        ("login", ["qvarga", "tquill", "ooduya"]),
        ("user_login", [f"quill{n}" for n in NUMBERS]),
        ("next_of_kin", LASTS),
        ("Next of kin name", ["Quirin Quill (son)", "Tamsin Varga (wife)"]),
        ("emergencyContact", ["Quirin Quill", "Tamsin Varga", "Zora Oduya"]),
        ("dob", ["3rd of March 1960", "21st of May 1971", "born 9 June 1955"]),
        ("D.O.B.", ["31/02/1960", "1971.44.05", "March 3rd, '55"]),
    ],
)
def test_a_personal_column_is_left_with_its_reason(name, values):
    table = repeated(name, values)
    for each in (table, table.astype({name: "category"})):
        column = Job(each).schema.columns[0]
        assert (column.personal, column.filled, column.informs, column.labels) == (True, False, False, ())
        assert column.reason.endswith("personal and never estimated")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("country_name", ["United States", "Sri Lanka", "New Zealand", "Costa Rica", "South Africa"]),
        ("name", ["Jordan", "Chad", "Georgia", "Peru"]),
        ("species name", ["Quercus alba", "Rosa canina", "Erica carnea", "E. coli"]),
        ("family name", ["Rosaceae", "Fagaceae", "Poaceae"]),
        ("city", ["San Diego", "Santa Maria", "St. Louis", "Fort Wayne", "Port Arthur"]),
        ("customer_segment", ["Home Office", "Small Business", "Large Business"]),
        ("customer", ["New Customer", "Returning Customer", "Lost Customer"]),
        ("owner", ["First Owner", "Second Owner", "Third Owner", "Test Drive Car"]),
        ("telephone", ["yes", "no"]),
        ("phone", ["Pixel 8", "Galaxy S24", "iPhone 15"]),
        ("account", ["savings", "checking", "no account"]),
        ("account", [0, 150, 2_300, 48_000, 910_000]),
        ("card", ["Visa", "Master Card", "American Express"]),
        ("name", ["Ford Pinto", "Alfa Romeo Giulia", "Mercedes Benz", "Toyota Corolla", "Aston Martin"]),
        ("drive", ["2-Wheel Drive", "4 Wheel Drive", "All Wheel Drive"]),
        ("brand", ["Calvin Klein", "Ralph Lauren", "Hugo Boss", "Tom Ford"]),
        ("col3", ["Lane 1", "Lane 2", "Court 3"]),
        ("road", ["2 lane road", "4 lane road", "6 lane road"]),
        ("col3", ["2 Lane Road", "4-Lane Divided Road", "4 Way Stop"]),
        ("house", ["2 bed terrace", "3 bed terrace", "4 bed terrace"]),
        ("col3", ["256 GB Flash Drive", "1 TB Hard Drive"]),
        ("login", ["success", "failed", "locked"]),
        ("login_count", [0, 3, 120, 4_500]),
        ("login_method", ["token", "badge", "fingerprint"]),
        ("last_login", ["today", "yesterday", "last week"]),
        ("has_password", ["yes", "no"]),
        ("password", ["set", "not set", "expired"]),
        ("password_strength", ["poor", "fair", "excellent"]),
        ("pin", [1, 2, 3, 14]),
        ("pass", ["pass", "fail"]),
        ("pass", ["Pass", "Fail", "Merit", "Resit"]),
        ("pass", [0, 1]),
        ("pass", [212, 340, 415, 587]),
        ("mountain_pass", ["Furka", "Grimsel", "Stelvio"]),
        ("user", ["casual", "registered", "staff"]),
        ("user", ["human", "robot"]),
        ("patient_id", ["low", "medium", "high"]),
        ("drug_user", ["cannabis", "opiates", "cocaine"]),
        ("born", ["Bern", "Oslo", "Rome"]),
        ("next_of_kin", ["spouse", "parent", "adult child", "stepson"]),
        ("next_of_kin_relationship", ["landlord", "colleague", "godparent"]),
        ("birth_place", ["Bern", "Oslo", "Rome"]),
        ("birth_cohort", ["1950-1959", "1960-1969", "1970-1979"]),
        ("birth_weight", ["2500-2999 g", "3000-3499 g", "1.5-2.5 kg"]),
        ("dob_known", ["yes", "no"]),
        ("mobile_users", [2_000_000 + 397 * n for n in NUMBERS]),
        ("patient", ["in", "out", "day case"]),
        ("address", ["urban", "rural", "small town"]),
        ("email", ["opened", "bounced", "not sent"]),
        ("job", ["Senior Engineer", "Junior Engineer", "Senior Analyst", "Sales Manager"]),
        ("income", ["10000-19999", "20000-49999", "100 000 - 200 000"]),
        ("season", ["2010-2011", "2011-2012", "2012-2013"]),
        ("version", ["1.2.0.1", "1.2.0.2", "2.0.0.1"]),
        ("number of children", [0, 1, 2, 3]),
        ("cell_count", [120_000 + n for n in NUMBERS]),
        ("population", [1_200_000_000 + 7_919 * n for n in NUMBERS]),
    ],
)
def test_an_ordinary_column_is_filled(name, values):
    column = Job(repeated(name, values)).schema.columns[0]
    assert (column.personal, column.filled) == (False, True)


def orders():
    who = np.arange(200) % len(NAMES)
    table = pd.DataFrame({"col3": np.array(NAMES, object)[who], "amount": who * 10.5, "items": who % 3})
    table["phone"] = [str(5_550_100_000 + NUMBERS[each]) for each in who]
    table.loc[[3, 50], ["col3", "phone"]] = None
    table.loc[7, "phone"] = "ask Quill"
    table.loc[who == 4, "amount"] = None
    return table


@pytest.mark.parametrize("settings", [{}, {"columns": {"col3": "category"}}, {"group": "col3"}])
def test_no_personal_value_is_shared_or_warned_of(tmp_path, settings):
    with warnings.catch_warnings(record=True, action="always") as caught:
        imputer = treb.Imputer(effort="quick", **settings)
        filled = imputer.fit_transform(orders())
        imputer.save(tmp_path / "model.treb")
    said = str([each.message for each in caught]) + imputer.rules_.to_string()
    shared = (tmp_path / "model.treb").read_bytes().decode("latin-1")
    assert [word for word in (*LASTS, "55501") if word in said + shared] == []
    assert filled.phone.isna().sum() == 2
    assert filled.col3.isna().sum() == (0 if "columns" in settings else 2)


def test_a_personal_column_links_the_rows_of_a_group():
    imputer = treb.Imputer(effort="quick", group="col3")
    assert imputer.fit(orders()).schema_.by_name["items"].per_group
