"""Draws from R's mice, which needs Rscript with the mice and rpart packages."""

import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

SCRIPT = """
given <- commandArgs(TRUE)
for (file in given[-(1:2)]) {
  set.seed(as.integer(tools::file_path_sans_ext(basename(file))))
  table <- read.csv(file, na.strings = "", stringsAsFactors = TRUE)
  chains <- mice::mice(
    table, m = as.integer(given[1]), method = if (given[2] != "default") given[2],
    maxit = if (sum(sapply(table, anyNA)) > 1) 5 else 1, remove.collinear = FALSE, printFlag = FALSE
  )
  write.csv(mice::complete(chains, "long"), file, na = "", row.names = FALSE)
}
"""


def mice_draws(
    tables: Mapping[int, pd.DataFrame], m: int, method: str = "default"
) -> list[list[pd.DataFrame]]:
    """`m` completions of each table, with its key as the seed, from one run of R."""
    with TemporaryDirectory() as folder:
        files = [Path(folder) / f"{seed}.csv" for seed in tables]
        for table, file in zip(tables.values(), files, strict=True):
            table.set_axis([f"x{at}" for at in range(table.shape[1])], axis=1).to_csv(file, index=False)
        subprocess.run(["Rscript", "-e", SCRIPT, str(m), method, *files], check=True)
        stacks = [pd.read_csv(file, keep_default_na=False, na_values=[""]) for file in files]
    return [
        [
            copy.drop(columns=[".imp", ".id"]).set_axis(table.columns, axis=1).set_axis(table.index)
            for _, copy in stack.groupby(".imp")
        ]
        for table, stack in zip(tables.values(), stacks, strict=True)
    ]
