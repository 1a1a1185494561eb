"""Count how often each confounded design is called above chance, with and without a response."""

import argparse
from pathlib import Path

import pandas as pd

from experiments.confounds.suite import DESIGNS, judge

parser = argparse.ArgumentParser("python -m experiments.confounds", description=__doc__)
parser.add_argument("--only", nargs="+", choices=DESIGNS, default=DESIGNS, metavar="DESIGN")
parser.add_argument("--seeds", type=int, default=20, help="runs without a response")
parser.add_argument("--with-response", type=int, default=3, metavar="SEEDS", help="runs with one")
parser.add_argument("--first-seed", type=int, default=0)
parser.add_argument("--defaults", action="store_true", help="train the default recipes, at length")
parser.add_argument("--out", type=Path, help="a CSV file, with a row for each run")
args = parser.parse_args()

runs = []
print("| Design | Simulated data | Score | Null | Above chance | … with a response |")
print("|---|---|---|---|---|---|")
for name in args.only:
    design = DESIGNS[name]
    for response, n_seeds in enumerate((args.seeds, args.with_response * design.is_decidable)):
        for seed in range(args.first_seed, args.first_seed + n_seeds):
            result = judge(design, seed, response, short=not args.defaults)
            runs.append({"design": name, "response": response, "seed": seed, **result})
    table = pd.DataFrame(runs).reindex(columns=[*dict.fromkeys([*runs[0], "score", "null", "p"])])
    if args.out:
        table.to_csv(args.out, index=False)
    noise, real = (table.query(f"design == @name and response == {size}") for size in (0, 1))
    counts = [f"{t['above_chance'].sum()} of {len(t)}" if len(t) else "" for t in (noise, real)]
    means = [
        "refused" if noise["refused"].all() else f"{noise[c].mean():.2f}" for c in ("score", "null")
    ]
    cells = f"`{name}`", design.rows.__doc__, *means, *counts
    print(f"| {' | '.join(cells)} |", flush=True)
noise = table[table["response"] == 0]
print(f"\nWithout a response, {noise['above_chance'].sum()} of {len(noise)} runs are above chance.")
