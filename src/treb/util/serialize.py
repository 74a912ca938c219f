"""The one way from records to JSON and named arrays, and back.

Dataclasses are written field by field and read back by their declared types, so a new field needs only a
default, and one that is no longer declared is passed over.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

_field_types: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def to_json(value: Any, path: str, arrays: Arrays) -> Any:
    """Return a value as JSON can hold it. An array is put into `arrays`, under its path in the value."""
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return path
    if is_dataclass(value):
        names = [field.name for field in fields(value)]
        return {name: to_json(getattr(value, name), f"{path}/{name}", arrays) for name in names}
    if isinstance(value, Mapping | tuple | list):
        items = value.items() if isinstance(value, Mapping) else value  # JSON's keys can only be text
        return [to_json(item, f"{path}/{position}", arrays) for position, item in enumerate(items)]
    return value.item() if isinstance(value, np.generic) else value


def from_json(stored: Any, declared_type: Any, arrays: Arrays) -> Any:
    """Rebuild what `to_json` stored, as a value of the declared type."""
    if stored is None:
        return None
    kind, parameters = get_origin(declared_type) or declared_type, get_args(declared_type)
    if kind is UnionType:
        options = [option for option in parameters if option is not type(None)]
        return from_json(stored, options[0], arrays) if len(options) == 1 else stored
    if kind in (np.ndarray, NDArray):
        return arrays[stored]
    if kind is Hashable and isinstance(stored, list):  # the name of a column with several levels
        return tuple(from_json(level, Hashable, arrays) for level in stored)
    if isinstance(kind, type) and is_dataclass(kind):
        types = _field_types(kind)
        return kind(**{name: from_json(stored[name], types[name], arrays) for name in types.keys() & stored})
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(stored)
    if isinstance(kind, type) and issubclass(kind, Mapping):
        return dict(from_json(pair, tuple[parameters], arrays) for pair in stored)  # type: ignore[valid-type]
    if isinstance(stored, list) and parameters:
        is_fixed_tuple = kind is tuple and ... not in parameters
        item_types = parameters if is_fixed_tuple else parameters[:1] * len(stored)
        items = [from_json(item, each, arrays) for item, each in zip(stored, item_types, strict=True)]
        return tuple(items) if kind is tuple else items
    return stored


def with_prefix(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    """Return the arrays of one part of a model, named so that they can be stored with the others'."""
    return {prefix + name: array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    """Return the arrays that `with_prefix` named, under their own names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def record_to_arrays(record: Any, prefix: str = "") -> Arrays:
    """Return the arrays of a dataclass that holds only arrays and other such dataclasses."""
    arrays: Arrays = {}
    for field in fields(record):
        value, name = getattr(record, field.name), prefix + field.name
        arrays |= record_to_arrays(value, f"{name}.") if is_dataclass(value) else {name: value}
    return arrays


def record_from_arrays(kind: type, arrays: Arrays) -> Any:
    """Rebuild the dataclass that `record_to_arrays` was given."""
    values = {}
    for name, declared_type in _field_types(kind).items():
        if isinstance(declared_type, type) and is_dataclass(declared_type):
            values[name] = record_from_arrays(declared_type, under_prefix(f"{name}.", arrays))
        else:
            values[name] = arrays[name]
    return kind(**values)
