import pytest

import treb
from tests.support import animals, simple_imputer


@pytest.mark.parametrize("name", ["donors", "find_rules", "past_only", "add_indicator", "verbose"])
def test_text_is_no_switch(name):
    with pytest.raises(treb.TrebError, match=f"`{name}` must be one of True, False"):
        simple_imputer(**{name: "False"}).fit(animals())


@pytest.mark.parametrize("settings", [{"na": iter([9])}, {"na": {"weight": iter([9])}}, {"rules": iter([])}])
def test_an_iterator_would_be_used_up(settings):
    with pytest.raises(treb.TrebError, match="give a list"):
        simple_imputer(**settings).fit(animals())


def test_a_setting_that_is_changed_after_fitting_is_checked_too():
    with pytest.raises(treb.TrebError, match="`find_rules` must be"):
        simple_imputer().fit(animals()).set_params(find_rules="no").transform(animals())
