"""The model file's container: arrays in safetensors, with a JSON description, a version and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from treb.atomic import PRIVATE, atomic_path
from treb.errors import TrebError

FORMAT_VERSION = 2

Arrays = dict[str, NDArray[Any]]


def write(path: Path, description: Mapping[str, Any], arrays: Arrays) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description)
    metadata = {"treb_format": str(FORMAT_VERSION), "description": text, "sha256": _checksum(text, arrays)}
    try:
        with atomic_path(path, PRIVATE) as partial:
            partial.write_bytes(save(arrays, metadata))
    except OSError as error:
        raise TrebError(f"Cannot write {path}: {error.strerror}.") from None


def read(path: Path) -> tuple[int, dict[str, Any], Arrays]:
    """The format's version, the description and the arrays."""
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
            _check_version(path, metadata.get("treb_format", ""))
            arrays = {name: tensors.get_tensor(name) for name in tensors.keys()}  # noqa: SIM118
    except SafetensorError:
        raise damaged from None
    text = metadata.get("description", "")
    if metadata.get("sha256") != _checksum(text, arrays):
        raise damaged
    return int(metadata["treb_format"]), json.loads(text), arrays


def _check_version(path: Path, version: str) -> None:
    if not version.isdecimal():
        raise TrebError(f"{path} is not a treb model.")
    if int(version) > FORMAT_VERSION:
        raise TrebError(
            f"{path} has format {version}, newer than this treb's {FORMAT_VERSION}. Upgrade treb."
        )


def _checksum(text: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
