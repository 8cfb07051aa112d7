"""Fit the tuning of a hardware description to measured step times, and write it as TOML.

The table is a CSV file with the columns `id`, `hardware` and `step_seconds`, and optionally
`fused_attention` (1 or 0) and `group`. The program of a run is ID.mlir or ID.mlir.gz beside it.
Its hardware is a preset or a TOML file. All runs that are fitted together get one tuning.
"""

import argparse
import csv
import gzip
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, least_squares

import meshir
from meshir.advice.report.measure import Attention, finish, partition
from meshir.passes.analysis import Analyses
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.hardware import Hardware, Tuning, load_hardware
from meshir.passes.planning.hardware_file import as_toml
from meshir.passes.planning.scheduling.step import Stretch, stretches
from meshir.passes.planning.topology import Torus
from meshir.passes.sharding.foreign.entry import with_sdy_shardings

GUESS = {"products": 0.75, "attention": 0.6, "memory": 0.8, "link": 0.8, "overlap": 0.8}
DISPATCH = 5e-6  # fitted only where a host queues each kernel, which is not on a torus of TPUs
# A constant twice its guess weighs like a run that is 10% off, so one that no run tests stays put.
PULL_OF_GUESS = 0.15
TYPICAL_ERROR = 0.1  # a run that is off by much more counts for less


class Run(NamedTuple):
    name: str
    group: str
    hardware: Hardware
    seconds: float
    work: list[tuple[Stretch, int]]

    def ratio(self, tuning: Tuning) -> float:
        """Of the estimate to the measured time."""
        hardware = self.hardware._replace(tuning=tuning)
        return sum(part.duration(hardware).total * n for part, n in self.work) / self.seconds


def read_run(row: dict[str, str], folder: Path) -> Run:
    """The program is predicted once; a fit only times its work again."""
    seconds, path = float(row["step_seconds"]), folder / f"{row['id']}.mlir"
    if not 0 < seconds < np.inf:
        raise ValueError(f"step_seconds must be positive, not {seconds}")
    packed = path.with_name(f"{path.name}.gz")
    data = gzip.decompress(packed.read_bytes()) if packed.exists() else path.read_bytes()
    module = with_sdy_shardings(meshir.parse(data.decode(), str(path)))
    attention: Attention = "fused" if row.get("fused_attention") == "1" else "written"
    main = finish(module, partition(module, attention=attention))
    costs = Analyses(module).get(CostModel)
    for unknown in sorted(costs.of(main).unknown):
        raise ValueError(f"{unknown} is not known")
    hardware, work = load_hardware(row["hardware"]), list(stretches(costs, main.body.block))
    return Run(row["id"], row.get("group") or row["id"], hardware, seconds, work)


def read_runs(table: Path, hardware: Sequence[str]) -> list[Run]:
    rows = csv.DictReader(table.read_text("utf-8-sig").splitlines(), restval="")
    for column in sorted({"id", "hardware", "step_seconds"}.difference(rows.fieldnames or ())):
        raise ValueError(f"the column '{column}' is missing")
    runs = []
    for row in rows:
        try:
            runs += [read_run(row, table.parent)] if row["hardware"] in hardware else []
        except (OSError, EOFError, ValueError, meshir.Error) as error:
            sys.exit(f"{table}:{rows.line_num}: error: {error}")
    if not runs:
        raise ValueError(f"no run is on {' or '.join(hardware)}")
    return runs


def fit(runs: Sequence[Run]) -> Tuning:
    """Least squares on logarithms, so that twice too slow is as bad as twice too fast."""
    is_queued = not isinstance(runs[0].hardware.topology, Torus)
    guesses = GUESS | ({"dispatch": DISPATCH} if is_queued else {})
    guess = np.log(list(guesses.values()))

    def residuals(logs: np.ndarray) -> np.ndarray:
        tuning = _tuning(guesses, np.exp(logs).tolist())
        errors = np.log([run.ratio(tuning) for run in runs])
        return np.concatenate([errors, PULL_OF_GUESS * (logs - guess)])

    def descend(start: np.ndarray) -> OptimizeResult:
        bounds = guess - np.log(100), 0
        return least_squares(
            residuals, start, bounds=bounds, loss="soft_l1", f_scale=TYPICAL_ERROR, ftol=1e-4
        )

    # A dispatch too short to hold up any run has no slope to follow, so longer ones are tried too.
    longer = np.array([name == "dispatch" for name in guesses])
    starts = (guess + np.log(factor) * longer for factor in ((1, 5, 7) if is_queued else (1,)))
    found = min(map(descend, starts), key=lambda result: result.cost)
    return _tuning(guesses, [float(f"{x:.2g}") for x in np.exp(found.x)])


def _tuning(names: Iterable[str], values: Iterable[float]) -> Tuning:
    constants: dict[str, Any] = dict(zip(names, values))
    return Tuning(**constants)


def held_out(runs: Sequence[Run]) -> list[float]:
    """The error of each run in a fit without its group; nothing if there is only one group."""
    others = {run.group: [other for other in runs if other.group != run.group] for run in runs}
    fits = {group: fit(rest) for group, rest in others.items() if rest}
    return [run.ratio(fits[run.group]) - 1 for run in runs if fits]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("hardware", nargs="+", help="fit the runs on these; write out the first")
    arguments = parser.parse_args()
    try:
        runs = read_runs(arguments.table, arguments.hardware)
        hardware = load_hardware(arguments.hardware[0])
    except (OSError, ValueError, csv.Error, meshir.Error) as error:
        sys.exit(f"{arguments.table}: error: {error}")
    tuning = fit(runs)
    columns = {"fitted": [run.ratio(tuning) - 1 for run in runs]}
    if unseen := held_out(runs):
        columns["held out"] = unseen
        tuning = tuning._replace(error=round(mean(map(abs, unseen)), 3), runs=len(runs))
    rows = [(run.name, errors) for run, *errors in zip(runs, *columns.values())]
    for title, summary in (("mean", mean), ("worst", max)):
        rows.append((title, [summary(map(abs, errors)) for errors in columns.values()]))
    print(f"{'error of':40}", *(f"{title:>9}" for title in columns), file=sys.stderr)
    for title, errors in rows:
        print(f"{title:40}", *(f"{error:9.1%}" for error in errors), file=sys.stderr)
    print(as_toml(hardware._replace(tuning=tuning)), end="")


if __name__ == "__main__":
    main()
