"""Timing two ways of doing the same work, and printing a row of the speed table."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

DATA = Path(os.environ.get("NEUROLINGUA_TEST_DATA", "../shared/data"))
HEADER = "| Work | Beside | Its time | Ours | Ratio | Its peak | Ours |\n" + "|---" * 7 + "|"

Contender = Callable[[], object]

# A child's peak memory starts from its parent's, so a small parent stands between.
_PARENT = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=sys.stderr)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(status != 0)
"""


class Command:
    """A program of this environment, such as ``shine`` or ``python``, timed as a whole process.

    ``before`` is called ahead of each run, outside the time.
    """

    def __init__(self, program: str, *arguments: object, before: Contender | None = None) -> None:
        self.line = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
        self.before = before

    def __call__(self) -> tuple[float, float]:
        """Run it, and return its seconds and its peak memory in GB."""
        if self.before:
            self.before()
        done = subprocess.run(
            [sys.executable, "-S", "-c", _PARENT, *self.line], capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(self.line)} failed:\n{done.stderr}")
        seconds, kilobytes = map(float, done.stdout.split())
        return seconds, kilobytes / 1e6


def measure(contender: Contender) -> tuple[float, float]:
    """Return one call's seconds, and the peak memory of its process meanwhile in GB (Linux)."""
    if isinstance(contender, Command):
        return contender()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    start = time.perf_counter()
    contender()
    seconds = time.perf_counter() - start
    status = Path("/proc/self/status").read_text()
    return seconds, int(status.partition("VmHWM:")[2].split()[0]) / 1e6


def race(work: str, name: str, peer: Contender | None, ours: Contender, rounds: int) -> None:
    """Print a row with median times, taking turns after a warm-up; with 0 rounds, time that."""
    sides = [side for side in (peer, ours) if side]
    turns = [[measure(side) for side in sides] for _ in range(1 + rounds)][-max(rounds, 1) :]
    times = [statistics.median(turn[at][0] for turn in turns) for at in range(len(sides))]
    peaks = [f"{max(turn[at][1] for turn in turns):.2f} GB" for at in range(len(sides))]
    if peer:
        print_row(work, name, *map(duration, times), f"{times[0] / times[1]:.1f}x", *peaks)
    else:
        print_row(work, name, "", duration(times[0]), "", "", *peaks)


def duration(seconds: float) -> str:
    """Write a time with three digits."""
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def print_row(*cells: str) -> None:
    """Print a row of the table, or a remark in its first cells."""
    print("|", " | ".join([*cells, *[""] * (7 - len(cells))]), "|", flush=True)
