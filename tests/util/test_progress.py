import sys
from types import SimpleNamespace

import pytest

from treb.util.progress import progress_bar


@pytest.fixture
def shown(monkeypatch):
    """The texts that a notebook's one output has held."""
    texts = []

    def display(formats, raw, display_id=None):
        assert bool(display_id) == (not texts)
        texts.append(formats["text/plain"])
        return SimpleNamespace(update=display)

    shell = SimpleNamespace(kernel=object())
    ipython = SimpleNamespace(get_ipython=lambda: shell, display=SimpleNamespace(display=display))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    return texts


@pytest.mark.parametrize(
    ("verbose", "seconds", "expected"),
    [("auto", 0, [40, 100]), ("auto", 1e9, []), (True, 1e9, [0, 100]), (False, 0, [])],
)
def test_a_notebook_shows_the_progress_of_long_work(shown, monkeypatch, capsys, verbose, seconds, expected):
    monkeypatch.setattr("treb.util.progress.SECONDS_BETWEEN_UPDATES", seconds)
    with progress_bar(verbose, "Learning") as progress:
        progress(0.4)
    assert shown == [f"Learning: {percent}%" for percent in expected]
    assert capsys.readouterr() == ("", "")
