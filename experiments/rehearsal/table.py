"""The table of stages, with its projection to the full size."""

import math
from collections.abc import Mapping, Sequence

from experiments.rehearsal.clock import Cost
from experiments.rehearsal.dataset import TRAINING

CORES = 16
_BEFORE_FIT = ("inspect", "prepare")


def project(shares: Sequence[float], values: Sequence[float]) -> float:
    """Extend the line through the last two values to a share of 1. A falling line stays level."""
    if len(shares) < 2:
        return math.nan
    (small, large), (less, more) = shares[-2:], values[-2:]
    return more + max(0, more - less) / (large - small) * (1 - large)


def write_table(sizes: Mapping[float, Mapping[str, Cost]]) -> str:
    """Return Markdown, given each stage's cost at each share of the full size."""
    shares = sorted(sizes)
    head = [f"{kind} at {share:.1%}" for kind in ("CPU s", "GB") for share in shares]
    head = ["Stage", *head, "Full: CPU min", f"Full: min on {CORES} cores", "Full: GB"]
    rows, totals = [head, ["---"] * len(head)], []
    for stage in sizes[shares[-1]]:
        costs = [sizes[share].get(stage, Cost()) for share in shares]
        minutes = project(shares, [cost.seconds for cost in costs]) / 60
        threaded = costs[-1].threaded / (costs[-1].seconds or 1)
        peak = project(shares, [cost.peak for cost in costs])
        full = [minutes, minutes * (1 - threaded + threaded / CORES), peak]
        cells = [f"{value:.1f}" for value in full]
        if stage == TRAINING:
            cells[:2] = "", ""
        elif stage not in _BEFORE_FIT:
            totals.append(full)
        measured = [f"{cost.seconds:.1f}" for cost in costs] + [f"{c.peak:.2f}" for c in costs]
        rows.append([stage, *measured, *cells])
    one_core, many_cores, peaks = zip(*totals, strict=True)
    cells = [f"**{value:.1f}**" for value in (sum(one_core), sum(many_cores), max(peaks))]
    rows.append(["**fit without training**", *[""] * 2 * len(shares), *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
