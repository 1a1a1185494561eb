"""Run a grid: ``python -m experiments.grid FILE --out DIR``. See docs/comparing.md."""

import logging
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from experiments.command import choose_launcher, make_parser, run
from experiments.jobs import run_all
from experiments.tables import Grid
from neurolingua.common.evaluation.comparison.command import compare
from neurolingua.common.evaluation.dashboard import Dashboard
from neurolingua.neurodata.io.commands import parse_names

logger = logging.getLogger("neurolingua.experiments")


def grid(arguments: Sequence[str]) -> int:
    """Run the grid that ``arguments`` name, and return the exit status."""
    parser = make_parser("grid", "Run every row of a grid with every seed, and compare them.")
    parser.add_argument("--modal", type=Path, metavar="FILE", help="likewise, to Modal")
    parser.add_argument("--rows", type=parse_names, help="only these rows, between commas")
    parser.add_argument("--seeds", type=int, nargs="+", help="these seeds in place of the file's")
    parser.add_argument("--list", action="store_true", help="print the commands, and run none")
    args, extra = parser.parse_known_args(arguments)
    table, out = Grid.read(args.file, args.small), args.out.expanduser().resolve()
    if args.modal:
        from experiments import cloud

        if args.slurm or not (out := args.out).is_relative_to(cloud.RUNS):
            parser.error(f"With --modal, give no --slurm, and an --out in the volume {cloud.RUNS}.")
    jobs = table.jobs(out, args.rows or list(table.rows), args.seeds or table.seeds, extra)
    if args.list:
        print("\n".join(shlex.join([job.package, *job.arguments]) for job in jobs))
        return 0
    if args.modal:
        with cloud.on_modal(args.modal) as launch:
            unfinished = run_all(jobs, launch)
        name = out.relative_to(cloud.RUNS)
        logger.info("To fetch the runs: modal volume get neurolingua-runs %s", name)
    else:
        launch = choose_launcher(args, out)
        for job in jobs:
            job.prepare()
        unfinished = run_all(jobs, launch)
        if len(unfinished) < len(jobs):
            _compare(table, out)
    if unfinished:
        logger.warning("Unfinished: %s.", ", ".join(job.name for job in unfinished))
    return int(bool(unfinished))


def _compare(table: Grid, out: Path) -> None:
    """Compare all that the grid's folder holds of its rows, in the file's order."""
    rows = [out / row for row in table.rows if any(out.glob(f"{row}/seed-*/config.yaml"))]
    scores = table.form.get("scores", Dashboard.of(table.package).scores)
    compare(table.package, scores, [*map(str, rows), f"--out={out / 'comparison'}"])


if __name__ == "__main__":
    sys.exit(run(grid))
