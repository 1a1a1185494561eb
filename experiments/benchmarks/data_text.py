"""Reading word vectors, events, manifests and TextGrids, against pandas and praatio."""

import csv
import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from praatio import textgrid

from experiments.benchmarks.timing import race
from neurolingua.neurodata import Cache, find_recordings, read_events, read_vectors

N_DIMS = 50
EXACT = {"keep_default_na": False}  # or pandas would lose the word "null"


def race_vectors(folder: Path, n_words: int) -> None:
    """Look up a word in a file in GloVe's format, the first time and later."""
    path, cache = folder / "vectors.txt", Cache(folder / "cache")
    values = np.random.default_rng(0).normal(0, 0.5, (1000, N_DIMS))
    numbers = [" ".join(f"{value:.5g}" for value in row) for row in values]
    path.write_text("".join(f"word{n} {numbers[n % 1000]}\n" for n in range(n_words)))

    def peer() -> None:
        options = {"header": None, "index_col": 0, "quoting": csv.QUOTE_NONE}
        pd.read_csv(path, sep=" ", **options, **EXACT).loc[["word7"]]

    def again() -> None:
        read_vectors(path, cache=cache).lookup(["word7"])

    def first() -> None:
        shutil.rmtree(cache.root, ignore_errors=True)
        again()

    size = f"{n_words:,} word vectors of {N_DIMS} dimensions"
    race(f"Reading {size}, the first time", "pandas", peer, first, 0)
    race(f"Reading {size}, again", "pandas", peer, again, 0)


def race_events(folder: Path, n_words: int) -> None:
    """Read the same words from a table and from a TextGrid."""
    words = [(n / 4, n / 4 + 0.25, f"word{n}") for n in range(n_words)]
    table, grid = folder / "events.csv", folder / "words.TextGrid"
    table.write_text("onset,duration,text\n" + "".join(f"{a},{b - a},{w}\n" for a, b, w in words))
    written = textgrid.Textgrid()
    written.addTier(textgrid.IntervalTier("words", words))
    written.save(str(grid), "long_textgrid", includeBlankSpaces=True)
    peer = partial(pd.read_csv, table, **EXACT)
    race(f"Reading {n_words:,} events", "pandas", peer, partial(read_events, table), 5)
    peer = partial(textgrid.openTextgrid, str(grid), includeEmptyIntervals=False)
    race(f"A TextGrid of {n_words:,} words", "praatio", peer, partial(read_events, grid), 3)


def race_manifest(folder: Path, n_rows: int) -> None:
    """List a manifest's recordings, and check that their files exist."""
    for n in range(n_rows):
        (folder / f"{n}.npy").touch()
    path = folder / "manifest.csv"
    path.write_text("recording,subject\n" + "".join(f"{n}.npy,{n % 20}\n" for n in range(n_rows)))

    def peer() -> None:
        for row in pd.read_csv(path, dtype=str, **EXACT).to_dict("records"):
            (folder / row["recording"]).resolve(strict=True)

    race(f"A manifest of {n_rows:,} rows", "pandas", peer, partial(find_recordings, path), 1)


def run() -> None:
    """Race on a usual size, and on ten times that."""
    with TemporaryDirectory() as folder:
        for compare, size in (race_events, 2000), (race_manifest, 1000), (race_vectors, 40_000):
            for factor in 1, 10:
                compare(Path(folder), factor * size)
