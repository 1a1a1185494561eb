"""Time every stage from ``inspect`` to the report, on generated data in a data set's shape.

The columns for the full size are projected along a line through the two largest sizes. On many
cores, only the time that was spent outside the main thread is divided among them.
"""

import importlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from experiments.command import run
from experiments.rehearsal.clock import Cost
from experiments.rehearsal.dataset import DataSet
from experiments.rehearsal.table import write_table
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.commands import BriefErrors

DATA_SETS = ("sparrkulee", "libribrain", "huth", "huth_long", "spanishbcbl")


def rehearse(data_set: DataSet, folder: Path) -> dict[str, Cost]:
    """Run the commands on ``folder/data``, each in its own process, and return their costs."""
    source, reader = folder / "data", f"--reader={data_set.reader}"
    fit = f"--config={data_set.config}", f"--data.source={source}", f"--out={folder / 'run'}"
    commands = [
        ({}, "neurodata", "inspect", source, reader),
        ({}, "neurodata", "prepare", source, reader, *data_set.prepare),
        (data_set.stages_of_fit(), data_set.package, "fit", *fit, *data_set.fit),
    ]
    costs, environment = {}, os.environ | {"NEUROLINGUA_CACHE": str(folder / "cache")}
    for stages, package, verb, *arguments in commands:
        record, log = folder / f"{verb}.json", folder / f"{verb}.log"
        clock = [sys.executable, "-m", "experiments.rehearsal.clock", record, json.dumps(stages)]
        with log.open("w") as file:
            line = [*map(str, [*clock, package, verb, *arguments])]
            if subprocess.run(line, stdout=file, stderr=file, env=environment).returncode:
                raise InputError(f"{package} {verb} failed. See {log}.")
        costs |= {name: Cost(**cost) for name, cost in json.loads(record.read_text()).items()}
    return costs


def rehearsal(argv: Sequence[str]) -> int:
    """Print the table."""
    parser = BriefErrors(prog="python -m experiments.rehearsal", description=__doc__)
    parser.add_argument("data_set", choices=DATA_SETS)
    parser.add_argument(
        "--share", type=float, nargs="+", default=[0.1, 0.03], help="sizes, as shares of the full"
    )
    parser.add_argument("--out", type=Path, required=True, help="a folder for the runs and logs")
    parser.add_argument("--keep", action="store_true", help="keep the data and the cache")
    args = parser.parse_args(argv)
    if not all(0 < share <= 1 for share in args.share):
        raise InputError(f"--share must be above 0 and at most 1, got {args.share}.")
    data_set = importlib.import_module(f"experiments.rehearsal.{args.data_set}").DATA_SET
    sizes = {}
    for share in sorted({*args.share}):
        (folder := args.out.absolute() / f"{args.data_set}-{share:g}").mkdir(parents=True)
        true_share = data_set.write(folder / "data", share)
        sizes[true_share] = rehearse(data_set, folder)
        for name in () if args.keep else ("data", "cache"):
            shutil.rmtree(folder / name)
    print(write_table(sizes))
    return 0


if __name__ == "__main__":
    sys.exit(run(rehearsal))
