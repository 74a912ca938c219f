import re

import pytest

from treb import __version__


def test_the_version(treb):
    result = treb("--version")
    assert (result.status, result.out) == (0, f"treb {__version__}\n")


@pytest.mark.parametrize(("command", "effort"), [("impute", "normal"), ("fit", "normal"), ("check", "quick")])
def test_options_are_grouped_with_the_common_ones_first(treb, command, effort):
    _, *parts = re.split(r"^(\w[\w ]+):\n", treb(command, "-h").out, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert list(sections)[:3] == ["Arguments", "Common options", "Columns"]
    assert "--output" in sections["Common options"]
    assert "--delimiter" in sections["Reading the file"]
    text = " ".join(" ".join(sections.values()).split())
    assert re.findall(r"default: (quick|normal)", text) == [effort]


@pytest.mark.parametrize("option", ["--output", "--report"])
def test_a_check_never_writes_over_its_model(treb, survey, option):
    result = treb("check", "survey.csv", "--model", "m.csv", option, "m.csv", "--force")
    assert (result.status, "which is the model" in result.said) == (2, True)
