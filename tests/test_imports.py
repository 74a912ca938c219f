"""Imports are most of a small job's time, so each route loads only the slow libraries that it uses."""

import subprocess
import sys

import pytest
from pyarrow import csv

import treb
from tests.support import animals

UNUSED = {"clevercsv", "jinja2", "lightgbm", "matplotlib", "openpyxl", "scipy.stats", "sklearn"}
UNUSED |= {"scipy.linalg", "scipy.optimize", "sympy"}  # some innocent calls of PyTorch load the last
HEAVY = {"pandas", "pyarrow", "scipy", "sklearn", "torch"}
COMMAND = "from treb.cli import main; main()"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imports")
    csv.write_csv(animals(), folder / "animals.csv")
    treb.Imputer(effort="quick").fit(animals()).save(folder / "model.treb")
    return folder


@pytest.mark.parametrize(
    ("code", "arguments", "status", "unwanted"),
    [
        ("import treb", "", 0, HEAVY | {"numpy"}),
        (COMMAND, "--help", 0, HEAVY | {"numpy"}),
        (COMMAND, "impute animals.csv --effort fast", 2, HEAVY),
        (COMMAND, "impute animals.csv --bounds weight=2:1", 2, HEAVY),
        (COMMAND, "impute animals.csv -o filled.pdf", 2, HEAVY),
        (COMMAND, "impute animals.csv --effort quick --force", 0, UNUSED),
        (COMMAND, "impute animals.csv --model model.treb --force", 0, UNUSED),
        ("import treb; treb.impute('animals.csv', effort='quick').table", "", 0, UNUSED | {"rich", "typer"}),
    ],
)
def test_a_route_loads_only_what_it_uses(folder, code, arguments, status, unwanted):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    command = [sys.executable, "-c", listing + code, *arguments.split()]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    loaded = set(ran.stdout.splitlines()[-1].split())
    assert ran.returncode == status, ran.stderr
    assert "treb" in loaded
    assert not loaded & unwanted
