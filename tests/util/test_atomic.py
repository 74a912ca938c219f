import stat

import pytest

from treb.util.atomic import atomic_path
from treb.util.permissions import PRIVATE


def test_the_file_appears_only_when_it_is_complete(tmp_path):
    path = tmp_path / "out.csv"
    with atomic_path(path) as partial:
        partial.write_text("new")
        assert (partial.suffix, path.exists()) == (".csv", False)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "new"


def test_an_interruption_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_private_file_is_private_while_it_is_written(tmp_path):
    with atomic_path(tmp_path / "model", PRIVATE) as partial:
        assert stat.S_IMODE(partial.stat().st_mode) == 0o600
