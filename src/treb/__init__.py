"""Fill the blanks in a table with a BERT-style masked model."""

from importlib import import_module
from typing import TYPE_CHECKING

from treb.errors import TrebError, TrebWarning
from treb.util.importing import loading_libraries

if TYPE_CHECKING:
    from treb.analysis.describing import describe
    from treb.analysis.pooling import pool, pool_test
    from treb.api import evaluate, impute, read
    from treb.imputer import Imputer, load
    from treb.pipeline.checking import check
    from treb.result import Result
    from treb.table.schema import Number

__version__ = "0.4.0"
__all__ = [
    "Imputer",
    "Number",
    "Result",
    "TrebError",
    "TrebWarning",
    "check",
    "describe",
    "evaluate",
    "impute",
    "load",
    "pool",
    "pool_test",
    "read",
]

# Imported on first use, so that the command's help need not wait for scikit-learn.
_MODULES = {
    "Imputer": "treb.imputer",
    "Number": "treb.table.schema",
    "Result": "treb.result",
    "check": "treb.pipeline.checking",
    "describe": "treb.analysis.describing",
    "evaluate": "treb.api",
    "impute": "treb.api",
    "load": "treb.imputer",
    "pool": "treb.analysis.pooling",
    "pool_test": "treb.analysis.pooling",
    "read": "treb.api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'treb' has no attribute {name!r}")
    with loading_libraries():
        return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
