"""A model's two files: the shareable one, and `.rows` beside it, with whatever is private.

Each is safetensors with a JSON description, and describes a whole model. The second leaves out the arrays
that the first has too. Dataclasses are written field by field, so a new field needs only a default.
"""

import hashlib
import json
import math
import os
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from treb import engines
from treb.engines.protocol import Model, Snapshot
from treb.engines.strata import restore_model
from treb.errors import TrebError, warn
from treb.model.fitted import FittedModel
from treb.model.privacy import shareable_settings
from treb.parse.column import EXAMPLE_TIMES
from treb.rules.rulebook import Rulebook
from treb.settings import as_tuple
from treb.table.cells import Cells
from treb.table.identifiers import personal_details
from treb.table.schema import Kind, Number
from treb.table.tables import plain_name
from treb.table.values import Family, to_label
from treb.util.atomic import atomic_path, remove_partial_files, resolve_links
from treb.util.permissions import OPEN, PRIVATE, Access
from treb.util.serialize import Arrays, from_json, to_json, under_prefix, with_prefix

FORMAT_VERSION = 4
# The fields of a FittedModel that are not written field by field. The held-out cells are never saved.
FIELDS_SAVED_APART = ("engine_model", "rulebook", "held_out", "shareable")


def rows_path(path: Path) -> Path:
    return path.parent / f"{path.name}.rows"


def save(path: Path, settings: Mapping[str, Any], model: FittedModel, access: Access = OPEN) -> None:
    """Write both files or neither. A model that is shareable as it is needs only the first."""
    _check_loadable(model)
    shareable = model if model.is_shareable else model.shareable
    public = _ModelFile({}, {})
    if shareable:
        shared = shareable_settings(settings, model.schema, only_file=model.is_shareable)
        public = _to_file(shared, shareable)
    private = None
    if not model.is_shareable:
        private = _to_file(settings, model)
        if shareable and _count_markers(settings["na"]) > _count_markers(shared["na"]):
            public.description["lacks_na"] = True
        # Random, since two models may differ in their private parts alone, of which a hash would tell.
        public.description["pair"] = private.description["rows_of"] = secrets.token_hex(16)
        same = [name for name, array in public.arrays.items() if _equal(array, private.arrays.get(name))]
        private.description["borrowed"] = same
        for name in same:
            del private.arrays[name]
    try:
        _write(path, public, private, access)
    except OSError as error:
        raise TrebError(f"Cannot write {path}: {error.strerror}.") from None
    if private and os.name == "posix" and not PRIVATE.allows(rows_path(path)):
        warn(f"Others may be able to read {rows_path(path)}, which holds rows. Move it somewhere private.")
    if not shareable:
        can_share = model.abilities.is_shareable
        why = "Fit it again to share it." if can_share else "A wide table has no model that can be shared."
        warn(f"All of this model is in {rows_path(path)}, which is private. {why}")


class Loaded(NamedTuple):
    settings: dict[str, Any]
    model: FittedModel
    warning: str | None = None  # if the model is without its rows


def load(path: Path, device: str) -> Loaded:
    """Load the whole model if its rows are there, and otherwise the shareable one."""
    public = _ModelFile.read(path)
    if "rows_of" in public.description:
        raise TrebError(f"{path} is the private half of a model. Load the file that it was saved beside.")
    has_model = public.description.keys() != {"pair"}
    if "pair" not in public.description:
        return _from_file(path, public, device)
    try:
        private = _read_rows_file(path, public)
    except TrebError as error:
        if not has_model:
            raise TrebError(f"{error} {path} has no model without it.") from None
        warning = f"{error} The model fills without donors or rare values, and may be less accurate."
        if "lacks_na" in public.description:
            warning += " Some values of `na` are private too: give them again."
        return _from_file(path, public, device)._replace(warning=warning)
    settings, model, _ = _from_file(path, private, device)
    shareable = _from_file(path, public, device).model if has_model else None
    return Loaded(settings, replace(model, shareable=shareable))


@dataclass(frozen=True)
class _ModelFile:
    """The contents of one of the two files."""

    description: dict[str, Any]
    arrays: Arrays
    version: int = FORMAT_VERSION

    def to_bytes(self) -> bytes:
        arrays = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        text = json.dumps(self.description)
        metadata = {"treb_format": str(self.version), "description": text, "sha256": _checksum(text, arrays)}
        return safetensors.numpy.save(arrays, metadata)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                length_bytes = 8
                starts_as_safetensors = file.read(length_bytes + 2)[length_bytes:] == b'{"'
        except OSError as error:
            raise TrebError(f"Cannot read {path}: {error.strerror}.") from None
        if not starts_as_safetensors:
            raise TrebError(f"{path} is not a treb model.")
        damaged = TrebError(f"{path} is cut short or damaged. Copy it again, or fit the model again.")
        try:
            with safe_open(path, framework="numpy") as tensors:
                metadata = tensors.metadata() or {}
                version = _check_version(path, metadata.get("treb_format", ""))
                arrays = {name: tensors.get_tensor(name) for name in tensors.keys()}  # noqa: SIM118
        except SafetensorError:
            raise damaged from None
        text = metadata.get("description", "")
        if metadata.get("sha256") != _checksum(text, arrays):
            raise damaged
        return cls(json.loads(text), arrays, version)


def _check_version(path: Path, version: str) -> int:
    if not version.isdecimal():
        raise TrebError(f"{path} is not a treb model.")
    if int(version) > FORMAT_VERSION:
        raise TrebError(
            f"{path} has format {version}, newer than this treb's {FORMAT_VERSION}. Upgrade treb."
        )
    return int(version)


def _checksum(text: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _equal(array: NDArray[Any], other: NDArray[Any] | None) -> bool:
    return other is not None and array.dtype == other.dtype and np.array_equal(array, other)


def _backup_path(rows: Path) -> Path:
    """Return where the old rows wait during a save. It ends in .rows, so that Git ignores it too."""
    rows = resolve_links(rows)
    return rows.with_name(f".treb-old-{rows.name}")


def _token(path: Path, key: str) -> str | None:
    """Return the token that pairs a model's two files, or None if this is no such file."""
    try:
        return _ModelFile.read(path).description.get(key)
    except TrebError:
        return None


def _write(path: Path, public: _ModelFile, private: _ModelFile | None, access: Access) -> None:
    """Replace both files, so that a whole model can be loaded wherever the process is killed.

    No system replaces two files in one step. So the old rows are copied to a backup, where `load` also looks,
    and that stays until the first file, which is replaced last, has taken its place.
    """
    rows, backup = resolve_links(rows_path(path)), _backup_path(rows_path(path))

    def write_private(target: Path, content: bytes) -> None:
        with atomic_path(target, PRIVATE, tolerated=access) as partial:
            partial.write_bytes(content)

    if (token := _token(backup, "rows_of")) and token == _token(path, "pair"):  # The last save was killed.
        backup.replace(rows)
    backup.unlink(missing_ok=True)
    try:
        with atomic_path(path, access) as partial:  # Nothing moves until all three files are on the disk.
            partial.write_bytes(public.to_bytes())
            if private:
                if os.access(rows, os.R_OK):
                    write_private(backup, rows.read_bytes())
                write_private(rows, private.to_bytes())
    except BaseException:
        if private and _token(rows, "rows_of") == private.description["rows_of"] != _token(path, "pair"):
            if backup.exists():
                backup.replace(rows)
            else:
                rows.unlink()
        backup.unlink(missing_ok=True)
        raise
    with suppress(OSError):  # The new model is saved, whether or not the old one can be cleared away.
        backup.unlink(missing_ok=True)
        for each in (path, rows, backup):
            remove_partial_files(each)
        if not private and _token(rows, "rows_of"):
            rows_path(path).unlink()


def _read_rows_file(path: Path, public: _ModelFile) -> _ModelFile:
    """Find the model's own rows, beside it or beside what it links to. An error says why there are none."""
    usual = [rows_path(path), rows_path(resolve_links(path) if path.is_symlink() else path)]
    problems = []
    for rows in filter(Path.exists, dict.fromkeys([*usual, *map(_backup_path, usual)])):
        try:
            private = _ModelFile.read(rows)
        except TrebError as error:
            problems.append(str(error))
            continue
        if private.description.get("rows_of") == public.description["pair"]:
            private.arrays.update({name: public.arrays[name] for name in private.description["borrowed"]})
            return private
        problems.append(f"{rows} belongs to another model.")
    raise TrebError(problems[0] if problems else f"There is no {usual[-1]}.")


def _count_markers(na: Any) -> int:
    return sum(map(_count_markers, na.values())) if isinstance(na, Mapping) else len(as_tuple(na))


def _restore_engine_model(engine: str, snapshot: Snapshot, device: str) -> Model:
    return restore_model(snapshot, lambda part: engines.restore(engine, part, device))


def _check_loadable(model: FittedModel) -> None:
    try:
        if model.engine_model is not None:
            _restore_engine_model(model.engine, model.engine_model.snapshot(), "cpu")
    except (TrebError, LookupError, TypeError, ValueError) as error:
        raise TrebError(
            f"A model of the engine {model.engine!r} cannot be saved, since `treb.load` could not read it. "
            "Pickle the imputer instead."
        ) from error


def _to_file(settings: Mapping[str, Any], model: FittedModel) -> _ModelFile:
    snapshot = model.engine_model.snapshot() if model.engine_model else None
    arrays: Arrays = {}
    if snapshot:
        arrays = with_prefix("weights/", snapshot.weights) | with_prefix("donors/", snapshot.donors)
    settings = dict(settings)
    if settings["engine"] != engines.DEFAULT or not model.abilities.is_for_wide_tables:  # unless handed over
        settings["engine"] = model.engine
    settings.pop("device", None)  # it belongs to the machine
    if not isinstance(settings["random_state"], int | np.integer):
        settings["random_state"] = None
    names = [field.name for field in fields(model) if field.name not in FIELDS_SAVED_APART]
    description = {
        "settings": {name: _setting_to_json(each) for name, each in settings.items()},
        "fitted": {name: to_json(getattr(model, name), name, arrays) for name in names},
        "rules": model.rulebook.to_json(),
        "model": snapshot.settings if snapshot else None,
    }
    return _ModelFile(description, arrays)


def _from_file(path: Path, contents: _ModelFile, device: str) -> Loaded:
    description = contents.description
    try:
        # Format 4 only added fields, which have defaults.
        for migrate in (_migrate_format_1, _migrate_format_2)[contents.version - 1 :]:
            migrate(description, contents.arrays)
        settings = {name: _setting_from_json(each) for name, each in description["settings"].items()}
        model: FittedModel = from_json(description["fitted"], FittedModel, contents.arrays)
        model = replace(model, rulebook=Rulebook.from_json(description["rules"], model.schema))
        if description["model"] is not None:
            weights, donors = (under_prefix(prefix, contents.arrays) for prefix in ("weights/", "donors/"))
            snapshot = Snapshot(description["model"], weights, donors)
            model = replace(model, engine_model=_restore_engine_model(model.engine, snapshot, device))
    except TrebError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise TrebError(f"{path} does not describe a model that this treb can use. Fit it again.") from error
    return Loaded(settings, model)


def _setting_to_json(value: Any) -> Any:
    """Return a setting as JSON. Settings declare no types, so each container says what it is."""
    if isinstance(value, Number):
        return {"bounds": [_setting_to_json(value.low), _setting_to_json(value.high)]}
    if isinstance(value, Mapping):
        return {"by_column": [(plain_name(name), _setting_to_json(each)) for name, each in value.items()]}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        parts = list(map(_setting_to_json, value))
        return {"tuple": parts} if isinstance(value, tuple) else parts
    return None if value is None else to_label(value)


def _setting_from_json(plain: Any) -> Any:
    match plain:
        case {"bounds": bounds}:
            return Number(*bounds)
        case {"by_column": pairs}:
            return {plain_name(name): _setting_from_json(each) for name, each in pairs}
        case {"tuple": parts}:
            return tuple(map(_setting_from_json, parts))
        case list():
            return list(map(_setting_from_json, plain))
    return plain


def _migrate_format_1(description: dict[str, Any], arrays: Arrays) -> None:
    """The `cells` engine compared rows on every column, and a search read every donor. They still do."""
    if description["settings"]["engine"] != "cells" or (model := description["model"]) is None:
        return
    columns = len(model["columns"])
    arrays["weights/focus"] = np.tile(np.arange(columns), (columns, 1))
    donors = {
        name.removeprefix("donors/"): arrays.pop(name) for name in [*arrays] if name.startswith("donors/")
    }
    arrays |= {f"donors/rows.{name}": array for name, array in donors.items()}
    held = donors.get("visible", np.zeros((0, 0), bool))
    arrays |= {f"donors/leaves.{j}": np.flatnonzero(column)[None] for j, column in enumerate(held.T)}
    model["reach"] = len(held)
    for name in [name for name in arrays if name.startswith("weights/trend") and name.endswith(".width")]:
        arrays[name] = np.append(arrays[name], 0)  # a trend's spread took no account of the row's blanks


def _migrate_format_2(description: dict[str, Any], arrays: Arrays) -> None:
    """One file held it all, and there was no shareable model. A date's form was a `strftime` format.

    Codes such as -999 were listed, and no column was known to be personal.
    """
    settings, schema = description["settings"], description.pop("schema")
    if settings["columns"] is not None:
        settings["columns"] = {
            "by_column": [
                (name, each if isinstance(each, str) else {"bounds": [each["low"], each["high"]]})
                for name, each in settings["columns"]
            ]
        }
    schema["derived"] = schema.pop("clues")
    for column in schema["columns"]:
        spelled = column.pop("date_format")
        column["examples"] = [format(time, spelled) for time in EXAMPLE_TIMES if spelled]
        column["as_text"] = column["kind"] in (Kind.NUMBER, Kind.DATE) and column["family"] == Family.TEXT
        codes, labels = column.pop("suspect_codes"), column["labels"]
        lows, highs = [c for c in codes if c < 0] or [-np.inf], [c for c in codes if c > 0] or [np.inf]
        column["fences"] = {"low": math.nextafter(max(lows), 0), "high": math.nextafter(min(highs), 0)}
        cells = Cells.from_objects(labels, np.zeros(len(labels), bool))
        column["personal"] = bool(personal_details(column["name"], cells))
    description["fitted"] = {
        "schema": schema,
        "engine": settings["engine"],
        "calibration": {name.partition("/")[2]: name for name in arrays if name.startswith("calibration/")},
        "accuracy": description.pop("accuracy"),
    }
