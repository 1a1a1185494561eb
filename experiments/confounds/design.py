"""What the confounded designs share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

Row = dict[str, Any]  # of a manifest; arrays and tables become files
Rows = Callable[[np.random.Generator, float], Iterable[Row]]


@dataclass(frozen=True)
class Design:
    """An experiment with a confound.

    Attributes
    ----------
    package : str
    rows : callable
        Takes a random generator and the size of the real response, from 0 to 1, and gives the
        manifest's rows. The first line of its docstring describes the design.
    options : tuple of str
        What ``fit`` must be told.
    is_decidable : bool
        Whether a real response can be told from the confound.
    key : str
        The score to judge, if not the package's headline.
    """

    package: str
    rows: Rows
    options: tuple[str, ...] = ()
    is_decidable: bool = True
    key: str = ""

    @property
    def name(self) -> str:
        """The design's name on the command line."""
        return self.rows.__name__

    def write(self, folder: Path, seed: int, response: float) -> Path:
        """Write the data into ``folder``, and return its manifest."""
        rows = [*self.rows(np.random.default_rng([seed, *self.name.encode()]), response)]
        for number, row in enumerate(rows):
            for column, value in row.items():
                if isinstance(value, np.ndarray):
                    row[column] = f"{column}{number:03}.npy"
                    np.save(folder / row[column], value)
                elif isinstance(value, pd.DataFrame):
                    row[column] = f"{column}{number:03}.tsv"
                    value.to_csv(folder / row[column], sep="\t", index=False)
                elif isinstance(value, dict):  # word vectors, where BENJI looks for them
                    lines = (f"{word} {' '.join(map(str, v))}\n" for word, v in value.items())
                    (folder / "vectors.txt").write_text("".join(lines), encoding="utf-8")
        table = pd.DataFrame(rows).drop(columns="vectors", errors="ignore")
        table.to_csv(manifest := folder / "manifest.csv", index=False)
        return manifest


def drift(rng: np.random.Generator, n_chans: int, n_times: int, scale: float) -> np.ndarray:
    """Return ``(n_chans, n_times)`` of unit variance that changes over ``scale`` samples."""
    margin = round(4 * scale)
    noise = rng.standard_normal((n_chans, n_times + 2 * margin))
    smooth = ndimage.gaussian_filter1d(noise, scale)[:, margin:-margin]
    return smooth * np.sqrt(2 * np.sqrt(np.pi) * scale)


def bumps(times: Iterable[float], width: float, sfreq: float, n_times: int) -> np.ndarray:
    """Return a Gaussian bump of ``width`` seconds at each time, ``(n_bumps, n_times)``."""
    return np.exp(-0.5 * ((np.arange(n_times) / sfreq - np.c_[[*times]]) / width) ** 2)
