"""What treb raises and warns with.

A message names a setting in backticks, as Python spells it. The command line puts its own option there.
"""

import inspect
import warnings
from importlib.util import find_spec


class TrebError(ValueError):
    """A `ValueError` for a problem that the user can fix. The message says how."""


class DeclarationError(TrebError):
    """A problem with one entry of the `columns` setting, which several of the command's options make up."""

    def __init__(self, message: str, column: object = None) -> None:
        super().__init__(message)
        self.column = column


class TrebWarning(UserWarning):
    """Something about the result that the user should know."""


def warn(message: str) -> None:
    """Warn at the user's own line, however many of treb's and scikit-learn's calls lie in between."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("treb", "sklearn", "functools"):
        frame = frame.f_back
        level += 1
    warnings.warn(message, TrebWarning, stacklevel=level)


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Stop with the install command unless the modules of an optional extra are present."""
    if absent := [module for module in modules if find_spec(module) is None]:
        raise TrebError(
            f"{purpose} needs {', '.join(absent)}. Install the extra treb[{extra}]: "
            f'run pip install ".[{extra}]" in the treb folder.'
        )
