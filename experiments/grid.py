"""Run a grid: ``python -m experiments.grid FILE --out DIR``. See docs/experiments.md."""

import logging
import shlex
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from experiments.jobs import Job
from experiments.tables import Grid, joined
from neurolingua.neurodata.commands import BriefErrors, parse_names
from neurolingua.neurodata.console import show_notes
from neurolingua.neurodata.errors import InputError

logger = logging.getLogger("neurolingua.experiments")

Launcher = Callable[[Sequence[Job]], Iterable[str | None]]


def expand(
    grid: Grid, out: Path, rows: Sequence[str], seeds: Sequence[int], options: Sequence[str]
) -> list[Job]:
    """Return the jobs of ``rows`` and their origins, a seed at a time."""
    wanted = {name for row in rows for name in grid.lineage(row)}
    return [
        Job(grid.package, grid.name, row, seed, out, [*grid.options(row), *options], origin)
        for seed in seeds
        for row, origin in zip(grid.rows, map(grid.origin, grid.rows), strict=True)
        if row in wanted
    ]


def run_here(jobs: Sequence[Job]) -> Iterable[str | None]:
    """Run one job after another."""
    return (job() for job in jobs)


def run_all(jobs: Sequence[Job], launch: Launcher) -> list[Job]:
    """Launch the jobs, each once its origin has finished, and return those that did not finish."""
    waiting, finished, failed = list(jobs), set(), []
    while ready := [j for j in waiting if not j.origin or (j.origin, j.seed) in finished]:
        for job, failure in zip(ready, launch(ready), strict=True):
            waiting.remove(job)
            if failure:
                logger.warning("%s failed with %s", job.name, failure)
                failed.append(job)
            else:
                logger.info("%s is finished.", job.name)
                finished.add((job.row, job.seed))
    return failed + waiting


def grid(arguments: Sequence[str]) -> int:
    """Run the grid that ``arguments`` name, and return the exit status."""
    parser = BriefErrors(
        prog="python -m experiments.grid",
        description="Run every row of a grid with every seed. Other options are passed to fit.",
        allow_abbrev=False,
    )
    parser.add_argument("file", type=Path, help="the grid, such as one in experiments/grids")
    parser.add_argument("--out", type=Path, required=True, help="the folder for all of its runs")
    parser.add_argument("--small", action="store_true", help="run its small form")
    parser.add_argument("--rows", type=parse_names, help="only these rows, between commas")
    parser.add_argument("--seeds", type=int, nargs="+", help="these seeds in place of the file's")
    parser.add_argument("--list", action="store_true", help="print the commands, and run none")
    args, others = parser.parse_known_args(arguments)
    table, out = Grid.read(args.file, args.small), args.out.expanduser().absolute()
    rows, seeds = args.rows or list(table.rows), args.seeds or table.seeds
    jobs = expand(table, out, rows, list(dict.fromkeys(seeds)), joined(others))
    if args.list:
        print("\n".join(shlex.join([job.package, *job.arguments]) for job in jobs))
        return 0
    for job in jobs:
        job.claim()
    if unfinished := run_all(jobs, run_here):
        logger.warning("Unfinished: %s.", ", ".join(job.name for job in unfinished))
    return int(bool(unfinished))


def main(argv: Sequence[str] | None = None) -> int:
    """Run `grid`, and end a mistake in a line or two."""
    show_notes()
    try:
        return grid(sys.argv[1:] if argv is None else argv)
    except (InputError, OSError) as error:
        print(f"grid: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the fit ends too
    sys.exit(main())
