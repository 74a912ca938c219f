"""Imports are most of a small job's time, so each route loads only the slow libraries that it uses."""

import os
import random
import subprocess
import sys

import pytest
from pyarrow import csv

import treb
from tests.support import animals

UNUSED = {"jinja2", "lightgbm", "matplotlib", "openpyxl", "scipy.stats", "sklearn"}
UNUSED |= {"scipy.linalg", "scipy.optimize", "sympy"}  # some innocent calls of PyTorch load the last
HEAVY = {"pandas", "pyarrow", "scipy", "sklearn", "torch"}
COMMAND = "from treb.cli import main; main()"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imports")
    shuffled = animals().take(random.Random(0).sample(range(80), 80))  # a series would need SciPy's solvers
    csv.write_csv(shuffled, folder / "animals.csv")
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


@pytest.mark.skipif(sys.platform != "linux", reason="GNU's OpenMP")
@pytest.mark.parametrize(("chosen", "spins"), [({}, "3000"), ({"GOMP_SPINCOUNT": "77"}, "77")])
def test_idle_threads_spin_briefly_unless_the_user_chose(folder, chosen, spins):
    code = (
        "import os, treb; treb.impute('animals.csv', model='model.treb'); print(os.getenv('GOMP_SPINCOUNT'))"
    )
    environment = os.environ | {"OMP_DISPLAY_ENV": "VERBOSE"} | chosen
    ran = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert f"GOMP_SPINCOUNT = '{spins}'" in ran.stderr
    assert ran.stdout.strip() == str(chosen.get("GOMP_SPINCOUNT"))
