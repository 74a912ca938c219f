"""The way from a fitted imputer into a model file, and back."""

from collections.abc import Hashable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from treb import engines, modelfile
from treb.engines.protocol import Snapshot
from treb.errors import TrebError, warn
from treb.migrations import migrate
from treb.parse.column import EXAMPLE_TIMES
from treb.rules.book import Rulebook, rule_texts
from treb.settings import several
from treb.table.domain import Domain
from treb.table.matching import markers
from treb.table.schema import Column, DerivedFeature, Keys, Kind, Number, Schema
from treb.table.tables import plain_name
from treb.table.values import Family, to_label
from treb.training import FittedModel
from treb.uncertainty.assessment import Accuracy
from treb.uncertainty.calibration import Calibration


def save(path: Path, settings: Mapping[str, Any], learned: FittedModel) -> None:
    snapshot = learned.predictor.snapshot() if learned.predictor else None
    description = {
        "settings": _plain_settings({**settings, "engine": learned.engine}, learned.schema.keys),
        "schema": {
            "clues" if key == "derived" else key: each for key, each in asdict(learned.schema).items()
        },
        "accuracy": [asdict(accuracy) for accuracy in learned.accuracy],
        "rules": learned.rulebook.plain(),
        "model": snapshot.settings if snapshot else None,
    }
    groups = {"weights": snapshot.weights, "donors": snapshot.donors} if snapshot else {}
    groups["calibration"] = vars(learned.calibration)
    arrays = {
        f"{group}/{name}": array for group, members in groups.items() for name, array in members.items()
    }
    modelfile.write(path, description, arrays)
    if learned.holds_rows:
        warn(
            f"{path} holds rows of the table, so keep it as private. To share a model, fit with donors=False."
        )


def load(path: Path, device: str) -> tuple[dict[str, Any], FittedModel]:
    version, description, arrays = modelfile.read(path)
    try:
        migrate(version, description, arrays)
        settings = _settings(description["settings"])
        schema = _schema(description["schema"])
        calibration = Calibration(**_group(arrays, "calibration/"))
        accuracy = tuple(
            Accuracy(**row | {"column": plain_name(row["column"])}) for row in description["accuracy"]
        )
        rulebook, model = Rulebook.restored(description["rules"], schema), None
        if description["model"] is not None:
            snapshot = Snapshot(description["model"], _group(arrays, "weights/"), _group(arrays, "donors/"))
            model = engines.restore(settings["engine"], snapshot, device)
    except TrebError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise TrebError(f"{path} does not describe a model that this treb can use. Fit it again.") from error
    return settings, FittedModel(schema, settings["engine"], calibration, model, accuracy, rulebook)


def _plain_settings(settings: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
    """Settings by column become pairs, since the keys of JSON are only text."""
    plain: dict[str, Any] = {
        name: None if each is None else to_label(each) for name, each in settings.items()
    }
    plain |= {key: _plain_key(settings[key], getattr(keys, key)) for key in ("group", "time")}
    plain["only"] = [plain_name(name) for name in several(settings["only"])] or None
    plain["rules"] = None if settings["rules"] is None else rule_texts(settings["rules"])
    del plain["device"]  # it belongs to the machine
    if not isinstance(plain["random_state"], int):
        plain["random_state"] = None
    if (columns := settings["columns"]) is not None:
        plain["columns"] = [(plain_name(name), _plain_declaration(each)) for name, each in columns.items()]
    if isinstance(na := settings["na"], Mapping):
        plain["na"] = {"by_column": [(name, _plain_markers(na, name)) for name in map(plain_name, na)]}
    elif na is not None:
        plain["na"] = _plain_markers(na, None)
    if isinstance(structural := settings["structural"], Mapping):
        plain["structural"] = [(plain_name(name), choice) for name, choice in structural.items()]
    if (exclude := settings["exclude"]) is not None:
        plain["exclude"] = [
            (plain_name(n), list(map(plain_name, several(each)))) for n, each in exclude.items()
        ]
    return plain


def _plain_key(given: Any, fitted: tuple[Hashable, ...]) -> object:
    """One name stays as it was given, and any collection of names becomes a list."""
    return plain_name(given) if plain_name(given) in fitted else list(fitted) or None


def _plain_declaration(declared: Any) -> object:
    if isinstance(declared, str):
        return declared
    if not isinstance(declared, Number):
        return list(map(to_label, declared))
    return {side: None if bound is None else to_label(bound) for side, bound in asdict(declared).items()}


def _plain_markers(na: Any, name: Any) -> list[object]:
    return [to_label(marker) for marker in markers(na, name)]


def _settings(plain: dict[str, Any]) -> dict[str, Any]:
    settings = dict(plain)
    if plain["columns"] is not None:
        settings["columns"] = {
            plain_name(name): Number(**each) if isinstance(each, dict) else each
            for name, each in plain["columns"]
        }
    if isinstance(plain["na"], dict):
        settings["na"] = {plain_name(name): values for name, values in plain["na"]["by_column"]}
    if isinstance(plain.get("structural"), list):
        settings["structural"] = {plain_name(name): choice for name, choice in plain["structural"]}
    if plain.get("exclude") is not None:
        settings["exclude"] = {plain_name(n): list(map(plain_name, each)) for n, each in plain["exclude"]}
    return settings


def _schema(plain: dict[str, Any]) -> Schema:
    keys = plain["keys"]
    return Schema(
        tuple(map(_column, plain["columns"])),
        plain["library"],
        plain["rows"],
        Keys(tuple(map(plain_name, keys["group"])), tuple(map(plain_name, keys["time"])), keys["past_only"]),
        tuple(DerivedFeature(**clue | {"column": plain_name(clue["column"])}) for clue in plain["clues"]),
    )


def _column(plain: dict[str, Any]) -> Column:
    restored: dict[str, Any] = {
        "name": plain_name(plain["name"]),
        "kind": Kind(plain["kind"]),
        "family": Family(plain["family"]),
        **{name: tuple(plain.get(name, ())) for name in ("labels", "examples", "markers")},
        "domain": Domain(**plain["domain"] | {"values": tuple(plain["domain"]["values"])}),
        "suspect_codes": tuple(plain["suspect_codes"]),
    }
    if "date_format" in plain:  # formats 1 and 2
        spelled, is_parsed = plain.pop("date_format"), restored["kind"] in (Kind.NUMBER, Kind.DATE)
        restored["examples"] = tuple(format(time, spelled) for time in EXAMPLE_TIMES if spelled)
        restored["as_text"] = is_parsed and restored["family"] is Family.TEXT
    return Column(**plain | restored)


def _group(arrays: modelfile.Arrays, prefix: str) -> modelfile.Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
