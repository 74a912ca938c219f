import signal

import pytest

from treb import cli
from treb.util.atomic import atomic_path


@pytest.fixture
def handlers():
    kept = {each: signal.signal(each, signal.SIG_DFL) for each in (signal.SIGTERM, signal.SIGHUP)}
    yield
    for each, handler in kept.items():
        signal.signal(each, handler)


def run_interrupted(monkeypatch, output, ending):
    def command(**settings):
        with atomic_path(output) as partial:
            partial.write_text("a,b\n")
            signal.raise_signal(ending)

    monkeypatch.setattr(cli, "app", command)
    cli.main()


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs POSIX signals")
@pytest.mark.usefixtures("handlers")
class TestEndingSignals:
    @pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGHUP", 129)])
    def test_they_leave_no_partial_file(self, monkeypatch, tmp_path, name, status):
        with pytest.raises(SystemExit, match=str(status)):
            run_interrupted(monkeypatch, tmp_path / "out.csv", signal.Signals[name])
        assert list(tmp_path.iterdir()) == []

    def test_under_nohup_a_hang_up_ends_nothing(self, monkeypatch, tmp_path):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        run_interrupted(monkeypatch, tmp_path / "out.csv", signal.SIGHUP)
        assert (tmp_path / "out.csv").read_text() == "a,b\n"
