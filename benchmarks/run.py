"""Run one of the benchmarks. `python benchmarks/run.py NAME --help` gives its method and its options."""

import argparse
import inspect
import pkgutil
import sys
import warnings

# Each name's function, which takes a parser to add its options to, and what it measures.
BENCHMARKS = {
    "headline": ("headline:headline", "error, coverage and time beside other imputers"),
    "efforts": ("headline:efforts", "error and time at each effort, on tables of thousands of rows"),
    "sweep": ("claims:sweep", "whether intervals and claimed errors are true, however the blanks lie"),
    "extrapolation": ("claims:extrapolation", "error and coverage beyond the observed range"),
    "series": ("special_tables:series", "gaps in time series"),
    "text": ("special_tables:text", "tables with a column of free text"),
    "wide": ("special_tables:wide", "tables with more columns than rows"),
    "flights": ("speed:flights", "error, time and memory on a third of a million rows"),
    "streaming": ("speed:streaming", "time and memory of the command as a file grows"),
    "features": ("speed:features", "the time of every feature, in Python and through the command"),
    "inference": ("draws:inference", "coverage and bias of pooled estimates in named simulations"),
    "studies": ("draws:studies", "the same in random studies"),
    "wide-draws": ("draws:wide_draws", "the same in a table with more columns than rows"),
    "energy": ("draws:energy", "whether completed tables look like the real one, beside mice"),
    "draw-times": ("draws:draw_times", "the time of twenty draws, beside mice"),
    "check": ("check:main", "how well `treb check` finds cells that were made wrong"),
    "same-fills": ("same_fills:main", "digests that show whether a change to the code moved any fill"),
}


def main() -> None:
    layout = argparse.RawDescriptionHelpFormatter
    listing = "\n".join(f"  {name:15}{summary}" for name, (_, summary) in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"benchmarks:\n{listing}", formatter_class=layout
    )
    parser.add_argument("name", choices=BENCHMARKS, metavar="NAME", help="one of the benchmarks below")
    name = parser.parse_args(sys.argv[1:2]).name
    del sys.argv[1]  # the rest are the benchmark's own options

    from harness import use_one_thread  # it loads PyTorch, which the list of names does not need

    use_one_thread()
    benchmark = pkgutil.resolve_name(BENCHMARKS[name][0])
    warnings.simplefilter("ignore")
    method = inspect.getdoc(benchmark)
    benchmark(argparse.ArgumentParser(f"{parser.prog} {name}", description=method, formatter_class=layout))


if __name__ == "__main__":
    main()
