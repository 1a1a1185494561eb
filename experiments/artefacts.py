"""How much of SHINE's r survives planted artefacts, with and without cleaning.

    python -m experiments.artefacts [--data dtu cocktail] [--plantings first second] [--full]

DTU trains on 0-32 s, validates on 32-40 s and tests on 40-50 s. The two-talker data leaves one
trial out. By default only the linear path is fitted; --full runs the whole default `shine fit`.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.io import loadmat

from experiments.benchmarks.timing import DATA
from experiments.planting import PLANTINGS, Planting
from neurolingua.neurodata import PRESETS
from neurolingua.shine import ShineDataModule
from neurolingua.shine.decoding.linear import LinearPath

N_TRIALS = 5  # of the two-talker data
DTU = {"reader": "dtu", "split": "span", "val_fraction": 0.16, "test_fraction": 0.2, "window": 2.0}


def write_dtu(folder: Path, planting: Planting | None) -> Path:
    """Write subjects 1 to 12 as the published files are, and return the source."""
    for subject, trial in np.ndindex(12, 10):
        name = f"DTU_S{subject + 1}_{trial:03}.npz"
        arrays = dict(np.load(DATA / "dtu" / name))
        if planting:
            arrays["eeg"] = planting.plant(arrays["eeg"].T, 64, "biosemi64", subject + 1, trial).T
        np.savez(folder / name, **arrays)
    return folder


def write_cocktail(folder: Path, planting: Planting | None) -> Path:
    """Write the trials and a manifest, without the electrodes' positions, and return that."""
    envelopes, rows = loadmat(DATA / "cocktail/F_env.mat")["stim1"].ravel(), []
    for trial in range(N_TRIALS):
        eeg = loadmat(DATA / f"cocktail/1_{trial + 1}.mat")["eeg"].T
        eeg = planting.plant(eeg, 128, "biosemi128", 0, trial) if planting else eeg
        np.save(folder / f"eeg{trial}.npy", eeg)
        np.save(folder / f"envelope{trial}.npy", envelopes[trial].T)
        rows.append((f"eeg{trial}.npy", "1", 128, f"envelope{trial}.npy"))
    table = pd.DataFrame(rows, columns=["recording", "subject", "sfreq", "stimulus"])
    table.to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


def fit_linear(name: str, source: Path, clean: bool, scratch: Path) -> float:
    """Return the linear path's mean test r."""
    settings = replace(PRESETS["shine"], clean=clean, highpass=None if name == "dtu" else 0.5)
    splits = [DTU] if name == "dtu" else [{"folds": N_TRIALS, "fold": i} for i in range(N_TRIALS)]
    scores = []
    for split in splits:
        data = ShineDataModule(source, preprocessing=settings, cache=scratch / "cache", **split)
        data.setup()
        path = LinearPath.fit(data.pairs("train"), data.pairs("val"), data.sfreq)
        for example in data.examples("test"):
            predicted = path.predict(example.signal, example.subject)
            scores.append(np.corrcoef(predicted[0], example.target.read()[0])[0, 1])
    return float(np.mean(scores))


def fit_all(name: str, source: Path, clean: bool, scratch: Path) -> float:
    """Return the test r of the default `shine fit`."""
    options = ["--config", "dtu"] if name == "dtu" else [f"--data.folds={N_TRIALS}"]
    options += [f"--data.source={source}", f"--data.cache={scratch / 'cache'}"]
    options += [f"--data.preprocessing.clean={clean}".lower(), f"--out={scratch / str(clean)}"]
    command = [sys.executable, "-m", "neurolingua.shine", "fit", "--json", *options]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE)
    return float(json.loads(done.stdout)["test/envelope_r"])


def main() -> None:
    """Print a table. Shares are of the r of the data as published, without cleaning."""
    writers = {"dtu": write_dtu, "cocktail": write_cocktail}
    parser = argparse.ArgumentParser(prog="python -m experiments.artefacts", description=__doc__)
    parser.add_argument("--data", nargs="+", choices=[*writers], default=[*writers])
    parser.add_argument("--plantings", nargs="+", choices=[*PLANTINGS], default=[*PLANTINGS])
    parser.add_argument("--draws", type=int, default=1, help="average so many of each planting")
    parser.add_argument("--full", action="store_true", help="train the network too")
    args = parser.parse_args()
    fit = fit_all if args.full else fit_linear

    def score(name: str, planting: Planting | None) -> list[float]:
        with TemporaryDirectory() as folder:
            source = writers[name](Path(folder), planting)
            return [fit(name, source, clean, Path(folder)) for clean in (False, True)]

    print("| Data | Artefacts | r, not cleaned | r, cleaned |\n|---|---|---|---|")
    for name in args.data:
        published, cleaned = score(name, None)
        print(f"| {name} | none | {published:.4f} | {cleaned:.4f} |", flush=True)
        for label in args.plantings:
            seeds = PLANTINGS[label].seed + 100 * np.arange(args.draws)
            scores = [score(name, replace(PLANTINGS[label], seed=seed)) for seed in seeds]
            cells = [f"{r:.4f} ({r / published:.1%})" for r in np.mean(scores, axis=0)]
            print(f"| {name} | {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
