import numpy as np
import pytest

from treb.checking.odds import ErrorModel
from treb.engines.forecast import Forecast
from treb.table.schema import Column, Kind

MASSES = np.random.default_rng(0).normal(4000, 400, 200).round()


def odds_of(value, observed, expected, column=None):
    model = ErrorModel(column or Column("x", Kind.NUMBER, ""), np.append(observed, value))
    return model.odds(Forecast.of(np.array([expected]), np.ones((1, 1))), np.array([value], float))[0]


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_a_typo_is_flagged_and_the_largest_true_value_is_not(unit):
    assert odds_of(37_500 * unit, MASSES * unit, MASSES * unit) > 1
    assert odds_of(MASSES.max() * unit, MASSES * unit, MASSES * unit) < 0.1


def test_a_usual_value_is_flagged_if_its_row_speaks_against_it():
    assert odds_of(3500, MASSES, np.linspace(4500, 4550, 50)) > 1
    assert odds_of(3500, MASSES, np.linspace(3400, 3600, 50)) < 0.01


def test_zeros_and_rare_amounts_are_both_usual_in_a_column_of_them():
    amounts = np.append(np.zeros(190), np.geomspace(20, 3000, 10).round())
    assert max(odds_of(value, amounts, amounts) for value in (0, 20, 3000)) < 1


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (37_500, "perhaps 3750 times 10"),
        (3.75, "perhaps 3750 divided by 1,000"),
        (-3750, "perhaps 3750 with the wrong sign"),
        (7350, "perhaps 3750 with two digits swapped"),
        (375.01, None),
        (5111, None),
        (3910, None),
    ],
)
def test_causes(value, cause):
    assert ErrorModel(Column("x", Kind.NUMBER, ""), MASSES).cause(value, 3600, 3900) == cause


@pytest.mark.parametrize(
    ("common", "rare", "is_misspelt"),
    [
        ("Adelie", "Adelei", True),
        ("yes", "yse", True),
        ("USA", "AUS", False),
        ("Site 12", "Site 13", False),
        ("Type A", "Type B", False),
        ("cat", "owl", False),
        ("Fixed wing multi engine", "Fixed wing single engine", False),
    ],
)
def test_a_rare_label_is_flagged_only_if_it_looks_misspelt(common, rare, is_misspelt):
    column, codes = Column("x", Kind.CATEGORY, "", labels=(common, rare)), np.zeros(99)
    assert (odds_of(1, codes, np.append(codes, 1), column) > 1) == is_misspelt
