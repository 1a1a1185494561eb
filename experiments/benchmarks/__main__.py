"""Print the speed table. Run it on an idle machine with Linux."""

import argparse
import importlib
import pkgutil
import subprocess
import sys

from experiments import benchmarks
from experiments.benchmarks.timing import HEADER

NAMES = [m.name for m in pkgutil.iter_modules(benchmarks.__path__)]
NAMES = [name for name in NAMES if name not in ("__main__", "timing")]

parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks", description=__doc__)
parser.add_argument("--only", choices=NAMES, help="run one benchmark, without the header")
parser.add_argument("--compile", action="store_true", help="compile SHINE's training step")
parser.add_argument("--long", action="store_true", help="add 200 min of MEG and an hour of stream")
args = parser.parse_args()
long = {"long": args.long}
options = {"step": {"compile": args.compile}, "prepare": long, "stream": long}

if args.only:
    importlib.import_module(f"{benchmarks.__name__}.{args.only}").run(**options.get(args.only, {}))
else:
    print(HEADER, flush=True)
    for name in NAMES:  # each in a process of its own, so that no peak memory includes another's
        command = [sys.executable, "-m", benchmarks.__name__, "--only", name, *sys.argv[1:]]
        subprocess.run(command, check=True)
