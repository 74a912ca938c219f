"""Wall time of fitting and filling on one thread and on two."""

import time

import pandas as pd
import protocol
import torch
from harness import print_table, table_arguments
from threadpoolctl import threadpool_limits

import treb


def measure(truth: pd.DataFrame, device: str, threads: int) -> dict[str, float]:
    torch.set_num_threads(threads)
    holed = protocol.holed_copies(truth)[0]
    with threadpool_limits(threads):
        treb.Imputer(effort="quick", device=device).fit(holed.head(100))  # loads the kernels
        start = time.perf_counter()
        filled = treb.Imputer(device=device).fit_transform(holed)
    return {"seconds": time.perf_counter() - start, "error": protocol.errors(truth, holed, filled).mean()}


def main() -> None:
    options = table_arguments(__doc__).parse_args()
    setups = {"one thread": ("cpu", 1), "two threads": ("cpu", 2)}
    results = pd.DataFrame(
        {"table": name, "on": setup} | measure(truth, *setups[setup])
        for name, truth in protocol.tables(options.folder, options.tables)
        for setup in setups
    )
    results["speed-up"] = results.groupby("table").seconds.transform("first") / results.seconds
    print_table(results)


if __name__ == "__main__":
    main()
