"""Timing whole processes and calls, and the rows that the figures are shown in."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent
Command = Sequence[str | Path]

# A child's peak memory starts at its parent's, so a small process does the measuring.
_LAUNCHER = """import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status != 0)"""


class Row(NamedTuple):
    what: str
    ours: str
    beside: str = ""
    ratio: float | None = None

    def __str__(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}x"
        return f"| {self.what} | {self.ours} | {self.beside} | {ratio} |"


class Usage(NamedTuple):
    seconds: float  # of CPU
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:.0f} MiB"


def meshir_opt(path: Path, *flags: str) -> Command:
    return [BIN / "meshir-opt", path, *flags]


def jaxlib_opt(path: Path, passes: str = "") -> Command:
    return [sys.executable, Path(__file__).with_name("jaxlib_opt.py"), path, passes]


def usage_of(command: Command) -> Usage:
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, *command]
    done = subprocess.run(launcher, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return Usage(*map(float, done.stdout.split()))


class Bench:
    def __init__(self, runs: int) -> None:
        self.runs = runs

    def compare(self, what: str, ours: Command, name: str, peer: Command, runs: int = 0) -> Row:
        """The two run in turn, so that a change in the machine's speed touches both."""
        usage_of(ours)  # fills the caches
        pairs = [(usage_of(ours), usage_of(peer)) for _ in range(runs or self.runs)]
        mine, theirs = (Usage(*map(statistics.median, zip(*side))) for side in zip(*pairs))
        ratio = statistics.median(a.seconds / b.seconds for a, b in pairs)
        return Row(what, str(mine), f"{name}: {theirs}", ratio)

    def seconds(self, call: Callable[[], object]) -> float:
        """The median wall time of a call in this process, after one to warm up."""
        call()
        times = []
        for _ in range(self.runs):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return statistics.median(times)
