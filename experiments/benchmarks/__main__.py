"""Print the speed table. Run it on an idle machine."""

import argparse
import importlib

NAMES = (
    "step",
    "ridge",
    "error_rates",
    "prepare",
    "envelope",
    "batches",
    "beam",
    "typing_step",
    "eegnet",
    "ranking",
)

parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks", description=__doc__)
parser.add_argument("--only", choices=NAMES, help="run one benchmark")
parser.add_argument("--compile", action="store_true", help="compile the tuned training step")
parser.add_argument("--long", action="store_true", help="also prepare 200 minutes of MEG")
args = parser.parse_args()
options = {"step": {"compile": args.compile}, "prepare": {"long": args.long}}

print("| Work | Peer | neurolingua | Ratio |\n|---|---|---|---|")
for name in [args.only] if args.only else NAMES:
    benchmark = importlib.import_module(f"experiments.benchmarks.{name}")  # each has its own peer
    benchmark.run(**options.get(name, {}))
