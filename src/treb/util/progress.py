"""The progress bar shown during long work."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

SECONDS_BETWEEN_LINES = 30  # in a log
SECONDS_BETWEEN_UPDATES = 1  # in a notebook, where quicker work shows no bar unless it is asked to

Progress = Callable[[float], None]  # takes the share done


def no_progress(share_done: float) -> None:
    pass


def progress_bar(verbose: bool | str, title: str, log: bool = False) -> AbstractContextManager[Progress]:
    """Show a bar if `verbose` is true or, with "auto", on a terminal or in a notebook.

    With `log`, for work that may take hours, "auto" prints a line at times wherever it shows no bar.
    """
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if verbose and hasattr(shell, "kernel"):
        return _notebook_bar(title, at_once=verbose != "auto")
    if verbose and (verbose != "auto" or sys.stderr.isatty()):
        return _terminal_bar(title)

    def print_line(share_done: float) -> None:
        print(f"{title}: {share_done:.0%}", file=sys.stderr, flush=True)

    return nullcontext(_at_intervals(print_line, SECONDS_BETWEEN_LINES) if verbose and log else no_progress)


def progress_bar_or_log(verbose: bool | str, title: str) -> AbstractContextManager[Progress]:
    return progress_bar(verbose, title, log=True)


@contextmanager
def _terminal_bar(title: str) -> Iterator[Progress]:
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=1)
        yield lambda share_done: bar.update(task, completed=share_done)
        bar.update(task, completed=1)


@contextmanager
def _notebook_bar(title: str, at_once: bool) -> Iterator[Progress]:
    """Update one output of the cell in place, which unlike Rich's bar needs no ipywidgets."""
    output = None

    def show(share_done: float) -> None:
        nonlocal output
        text = f"{title}: {share_done:.0%}"
        formats = {"text/plain": text, "text/html": f'<progress value="{share_done:.2f}"></progress> {text}'}
        if output:
            output.update(formats, raw=True)
        else:
            output = sys.modules["IPython"].display.display(formats, raw=True, display_id=True)

    if at_once:
        show(0)
    yield _at_intervals(show, SECONDS_BETWEEN_UPDATES)
    if output:
        show(1)


def _at_intervals(show: Progress, seconds: float) -> Progress:
    last_shown = time.monotonic()

    def show_if_due(share_done: float) -> None:
        nonlocal last_shown
        if time.monotonic() - last_shown >= seconds:
            last_shown = time.monotonic()
            show(share_done)

    return show_if_due
