"""Runs the benchmarks and prints Markdown tables. docs/performance.md has the method."""

import argparse
import platform
from importlib import import_module
from pathlib import Path

from inputs import Inputs
from measure import Bench

# Each is a module here with a docstring for its title and `rows(bench, inputs)`.
SECTIONS = [
    "text",
    "scale",
    "transforms",
    "partitioning",
    "reporting",
    "editing",
    "tracing",
    "fusion",
    "memory",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"some of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--runs", type=int, default=5, help="runs per figure; the median is shown")
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder with models/{small,large,real} and memory, to use besides generated inputs",
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section '{min(unknown)}'")
    bench, inputs = Bench(options.runs), Inputs(options.data)
    print(f"Python {platform.python_version()} on {platform.machine()}")
    for name in options.sections or SECTIONS:
        section = import_module(name)
        print(f"\n### {(section.__doc__ or name).splitlines()[0].rstrip('.')}\n")
        print("| What | meshir | Beside it | Ratio |\n|---|---|---|---|")
        for row in section.rows(bench, inputs):
            print(row, flush=True)


if __name__ == "__main__":
    main()
