"""Finding finished runs, and gathering those that differ only in their seed into rows."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from neurolingua.common.storage.configs import flatten, read_config
from neurolingua.common.storage.run_folder import RunFolder, read_csv
from neurolingua.neurodata.errors import InputError, reading

Settings = dict[str, Any]
Items = dict[str, frozenset[tuple[str, ...]]]

# These say where a run computed and logged, or which of a row's repeats it is.
_INCIDENTAL = re.compile(
    r"seed_everything|wandb|data\.(cache|num_workers)"
    r"|trainer\.(accelerator|strategy|enable_progress_bar|default_root_dir)"
)
_OF_ONE_RUN = ("from", "data.subjects", "data.test_subjects")  # may differ within a grid's row


@dataclass(frozen=True)
class Run:
    """The settings and scores that a finished run has stored.

    ``settings`` has dotted keys, and leaves out those that cannot change a score. ``histories``
    are the first stage's, for each fold. ``items`` says what each subject was tested on, and in
    which folds; it is empty before format 3.
    """

    path: Path
    seed: int
    settings: Settings
    metrics: dict[str, float]
    histories: list[pd.DataFrame]
    items: Items

    @classmethod
    def read(cls, folder: RunFolder, package: str) -> Self:
        """Read a run, which ``package`` must have trained."""
        if (owner := folder.package) != package:
            raise InputError(f"{folder.path} was trained by {owner}. Compare it with {owner}.")
        stored = read_config(folder.config)
        datasets = stored.get("data", {}).pop("datasets", None)  # one setting, not a section
        config = flatten(stored) | {"data.datasets": datasets}
        with reading(folder.metrics, "a run's scores"):
            metrics = {k: float(v) for k, v in json.loads(folder.metrics.read_bytes()).items()}
        paths = [*folder.path.glob("history.csv"), *folder.path.glob("fold-*/history.csv")]
        is_simulated = config.get("data.reader") == "simulated"
        settings = {
            key: value
            for key, value in config.items()
            if not _INCIDENTAL.fullmatch(key) and (is_simulated or "simulation." not in key)
        }
        seed = config.get("seed_everything", 0)
        histories = [history for history in map(read_csv, paths) if len(history)]
        return cls(folder.path, seed, settings, metrics, histories, _read_items(folder))

    def by_subject(self, key: str) -> dict[str, float]:
        """Return the score ``key`` of each subject that the headline counts."""
        scores, new = self._under(f"{key}/subject/"), self._under("new_subject/")
        held_out = self.settings.get("data.split") in ("subject", "both")
        if new and (held_out or self.settings.get("data.test_subjects")):
            return {subject: score for subject, score in scores.items() if subject in new}
        return scores

    def _under(self, prefix: str) -> dict[str, float]:
        return {k.removeprefix(prefix): v for k, v in self.metrics.items() if k.startswith(prefix)}


@dataclass(frozen=True)
class ComparisonRow:
    """The runs of one line of a table: a run per seed or, if it has parts, per seed and part."""

    name: str
    runs: list[Run]

    @property
    def settings(self) -> Settings:
        """The first run's settings."""
        return self.runs[0].settings

    @property
    def simulated(self) -> bool:
        """Whether any of its data was simulated."""
        return any(run.metrics.get("simulated") for run in self.runs)

    @property
    def disagreements(self) -> list[str]:
        """The settings in which its runs differ, other than their origins and subjects."""
        return [k for k in differing(run.settings for run in self.runs) if k not in _OF_ONE_RUN]

    def items(self, subject: str) -> frozenset[tuple[str, ...]]:
        """Return all that ``subject`` was tested on; nothing if the runs do not say."""
        return frozenset().union(*(run.items.get(subject, ()) for run in self.runs))

    def count(self, verdict: str) -> str:
        """Say how many of the runs that have a ``verdict``, such as above_chance, earned it."""
        given = [run.metrics[verdict] for run in self.runs if verdict in run.metrics]
        if len({*given}) != 1:
            return f"{sum(given):g} of {len(given)}" if given else "not judged"
        return "yes" if given[0] else "no"

    def by_seed(self, key: str) -> "pd.Series[float]":
        """Return the score ``key`` of each seed that has it."""
        scores = pd.Series([run.metrics.get(key, math.nan) for run in self.runs])
        return scores.groupby(pd.Series([run.seed for run in self.runs])).mean().dropna()

    def by_subject(self, key: str) -> "pd.Series[float]":
        """Return the score ``key`` of each subject, as a mean over seeds."""
        return pd.DataFrame([run.by_subject(key) for run in self.runs]).mean().dropna()


def differing(all_settings: Iterable[Settings]) -> list[str]:
    """Return the keys with several values. A run that lacks a key does not count."""
    values = defaultdict(set)
    for settings in all_settings:
        for key, value in settings.items():
            values[key].add(repr(value))
    return [key for key, distinct in values.items() if len(distinct) > 1]


def find_rows(paths: Sequence[Path], package: str) -> tuple[list[ComparisonRow], list[Path]]:
    """Return the rows of the runs in or below ``paths``, and the runs that are unfinished.

    In a grid's layout, ``ROW/seed-N`` or ``ROW@PART/seed-N``, the folders say which runs belong
    together. Other runs do so if their settings agree.
    """
    folders: dict[Path, RunFolder] = {}
    for path in paths:
        if not (found := list(_find_runs(path.expanduser().resolve()))):
            raise InputError(f"{path} holds no run. Name the --out of a fit or of a grid.")
        folders |= {folder.path: folder for folder in found}
    groups: dict[Path | str, list[Run]] = defaultdict(list)
    for run in [Run.read(folder, package) for folder in folders.values() if folder.is_finished]:
        if re.fullmatch(r"seed-\d+", run.path.name):
            groups[run.path.parents[1] / run.path.parent.name.partition("@")[0]].append(run)
            continue
        key = repr(sorted(run.settings.items()))
        is_repeat = any(other.seed == run.seed for other in groups[key])
        groups[str(run.path) if is_repeat else key].append(run)
    if not groups:
        raise InputError(f"No run in {paths[0]} is finished. Continue them with --resume.")
    places = [key if isinstance(key, Path) else runs[0].path for key, runs in groups.items()]
    top = Path(os.path.commonpath([place.parent for place in places]))
    names = [place.relative_to(top).as_posix() for place in places]
    unfinished = [folder.path for folder in folders.values() if not folder.is_finished]
    return list(map(ComparisonRow, names, groups.values())), unfinished


def _read_items(folder: RunFolder) -> Items:
    if not folder.scores.exists():
        return {}
    columns = ["subject", "fold", "recording", "item"]
    groups = read_csv(folder.scores, columns, usecols=columns).groupby("subject")
    return {str(subject): frozenset(rows.itertuples(False, None)) for subject, rows in groups}


def _find_runs(path: Path, depth: int = 4) -> Iterator[RunFolder]:
    if (folder := RunFolder(path)).is_started:
        yield folder
    elif depth and path.is_dir():
        for child in sorted(path.iterdir(), key=_natural_order):
            yield from _find_runs(child, depth - 1)


def _natural_order(path: Path) -> list[str | float]:
    """Sort rank-2 before rank-16."""
    pieces = re.split(r"([0-9]+(?:\.[0-9]+)?)", path.name)
    return [float(piece) if at % 2 else piece for at, piece in enumerate(pieces)]
