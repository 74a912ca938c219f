"""The progress bar shown during long work."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SECONDS_BETWEEN_LINES = 30  # in a log

Progress = Callable[[float], None]  # takes the share done


def no_progress(share_done: float) -> None:
    pass


@contextmanager
def progress_bar(verbose: bool | str, title: str) -> Iterator[Progress]:
    """Show a bar if `verbose` is true or, with "auto", on a terminal."""
    is_shown = sys.stderr.isatty() if verbose == "auto" else verbose
    if not is_shown:
        yield no_progress
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=1)
        yield lambda share_done: bar.update(task, completed=share_done)
        bar.update(task, completed=1)


@contextmanager
def progress_bar_or_log(verbose: bool | str, title: str) -> Iterator[Progress]:
    """Show the progress of work that may take hours: a bar on a terminal, or a line at times in a log."""
    last_line = time.monotonic()

    def print_line(share_done: float) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            print(f"{title}: {share_done:.0%}", file=sys.stderr, flush=True)

    with progress_bar(verbose, title) as bar:
        yield print_line if verbose == "auto" and not sys.stderr.isatty() else bar
