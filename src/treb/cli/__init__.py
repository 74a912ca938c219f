"""The command line. Its modules import the heavy libraries only once a command runs, so help is quick."""

import atexit
import errno
import gc
import signal
import sys
import warnings
from typing import Annotated

import typer

from treb import __version__
from treb.cli.commands import check, evaluate, fit, impute
from treb.cli.options import GroupedCommand, option
from treb.cli.paper import paper
from treb.cli.terminal import spell_as_options
from treb.errors import TrebError, TrebWarning
from treb.util.display import escape_unprintable

USER_ERROR_STATUS = 2
# Python's default is 10. Each full garbage collection looks at all of the libraries' objects.
COLLECTIONS_BETWEEN_FULL_ONES = 100

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (impute, fit, evaluate, check, paper):
    app.command(cls=GroupedCommand)(command)


@app.callback(invoke_without_command=True)
def _before_any_command(version: Annotated[bool, option("--version", "Print the version.")] = False) -> None:
    """Fill the blanks in a table. Start with: treb impute survey.csv

    Progress and summaries go to standard error. An output is checked before training, is written whole or
    not at all, and is never open to more people than the input.

    The exit status is 0 when done, 1 if treb check flags more cells than --fail-above, 2 for a problem that
    you can fix, which one line names, and 130 after Ctrl-C.
    """
    if version:
        typer.echo(f"treb {__version__}")
        raise typer.Exit


def main() -> None:
    gc.set_threshold(*gc.get_threshold()[:2], COLLECTIONS_BETWEEN_FULL_ONES)
    atexit.register(gc.freeze)  # or Python takes half a second to free what the system is about to
    # These signals unwind the stack as Ctrl-C does, which removes any partial file. Ctrl-C's status is 130.
    for number in signal.Signals:
        is_ignored = signal.getsignal(number) is signal.SIG_IGN  # as nohup leaves SIGHUP
        if number.name in ("SIGTERM", "SIGHUP") and not is_ignored:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", TrebWarning)  # the summary says it all, in the command's terms
            app(prog_name="treb", windows_expand_args=False)  # a quoted pattern names one table
    except TrebError as error:
        typer.echo(f"Error: {escape_unprintable(spell_as_options(str(error)))}", err=True)
        sys.exit(USER_ERROR_STATUS)
    except (MemoryError, OSError, RuntimeError) as error:
        if not _is_out_of_memory(error):
            raise
        typer.echo(
            "Error: The memory ran out. Take fewer rows, columns or draws, or free some memory.", err=True
        )
        sys.exit(USER_ERROR_STATUS)


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, RuntimeError):  # PyTorch has no class for it on a CPU, so only its message tells
        return "DefaultCPUAllocator" in str(error) or type(error).__name__ == "OutOfMemoryError"
    return not isinstance(error, OSError) or error.errno == errno.ENOMEM
