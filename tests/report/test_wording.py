import pytest

from treb.report import wording


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (0, "0%"),
        (1e-6, "<0.1%"),
        (0.034, "3.4%"),
        (0.5, "50%"),
        (0.996, "99.6%"),
        (0.99999, ">99.9%"),
        (1, "100%"),
    ],
)
def test_a_share_is_never_rounded_to_none_or_all(share, text):
    assert wording.format_percent(share) == text


def test_long_names_keep_the_ends_that_tell_them_apart():
    first, second = (wording.printable(f"How often {'very ' * 100}often? Wave {n}") for n in (1, 2))
    assert len(first) == wording.MAX_NAME_CHARACTERS
    assert (first[:9], first[-6:], second[-6:]) == ("How often", "Wave 1", "Wave 2")


def test_what_cannot_be_printed_is_spelled_out():
    assert wording.printable("a\x00b\udc80\u202e") == r"a\x00b\udc80\u202e"
    assert wording.printable(" ") == '" "'
