"""Timing two ways of doing the same work."""

import statistics
import time
from collections.abc import Callable


def race(work: str, peer: Callable[[], object], ours: Callable[[], object], rounds: int) -> None:
    """Print a table row with the median times, taking turns after one warm-up each."""
    seconds: tuple[list[float], list[float]] = [], []
    for _ in range(1 + rounds):
        for contender, times in zip((peer, ours), seconds, strict=True):
            start = time.perf_counter()
            contender()
            times.append(time.perf_counter() - start)
    theirs, mine = (statistics.median(times[1:]) for times in seconds)
    print(f"| {work} | {theirs:.3g} s | {mine:.3g} s | {theirs / mine:.1f}x |", flush=True)
