"""Decoding attention: on real two-talker EEG, and on simulated listeners.

python -m experiments.attention cocktail   leave one of its five trials out
python -m experiments.attention switches   how soon decode follows a switch
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from experiments.benchmarks.timing import DATA
from neurolingua import shine
from neurolingua.neurodata.simulators import Listening
from neurolingua.shine.decoding.attention import follow
from neurolingua.shine.evaluation.attention import KEY, SECONDS

IGNORED = 25, 22, 35, 30, 26  # the male talker's envelope in each trial
DWELLS = 10, 60, 600  # s


def cocktail(config: str | None, seed: int) -> None:
    """Print both talkers' r, and the accuracy by window length."""
    folder = DATA / "cocktail"
    rows = [
        {
            "recording": f"{folder}/1_{trial + 1}.mat#eeg",
            "stimulus": f"{folder}/F_env.mat#stim1/{trial}",
            "competitor": f"{folder}/M_env.mat#stim1/{ignored}",
        }
        for trial, ignored in enumerate(IGNORED)
    ]
    manifest = pd.DataFrame(rows).assign(subject="1", sfreq=128, montage="biosemi128")
    metrics = shine.fit(manifest, config=config, folds=len(rows), seed_everything=seed).metrics
    keys = "test/envelope_r", "test/competitor_r", *(f"{KEY}/{seconds}s" for seconds in SECONDS)
    suffixes = "", "_low", "_high", "_ridge", "_null", "_p", "_chance_limit"
    table = {suffix or "model": {k: metrics.get(k + suffix) for k in keys} for suffix in suffixes}
    print(pd.DataFrame(table).round(3).to_string())


def switches(config: str | None, seed: int, snr: float) -> None:
    """Follow attention through the test stories, in which it switches about once a minute."""
    settings: dict[str, Any] = {"n_subjects": 3, "competitor_level": 0, "snr": snr, "seed": seed}
    with TemporaryDirectory() as name:
        root = Path(name, "data")
        Listening(n_stories=8, duration=180, n_switches=2, **settings).write(root)
        result = shine.fit(root, config=config, test_fraction=0.6)
        decoder, tables = result.decoder, []
        data = shine.ShineDataModule(root, test_fraction=0.6)
        data.setup()
        tested = {segment.recording.sounds[0].path.name for segment in data.split.test}
        for path in sorted(root.glob("sub-*/eeg/*_events.tsv")):
            events, file = pd.read_csv(path, sep="\t"), str(path).replace("events.tsv", "eeg.vhdr")
            for sound in events[events["stim_file"].isin(tested)].itertuples():
                stem, subject = root / "stimuli" / sound.stim_file[:-4], path.name[4:6]
                talkers = f"{stem}_A.wav", f"{stem}_B.wav"
                table = decoder.attention(file, talkers, subject=subject, onset=sound.onset)
                times = events.query("trial_type == 'switch'")["onset"].to_numpy()
                tables.append((table, times[(times > sound.onset) & (times < sound.onset + 180)]))
    slope = decoder.attention_slopes[0]
    print(pd.DataFrame({dwell: summarise(tables, slope, dwell) for dwell in DWELLS}).round(3))


def summarise(tables: list[tuple[pd.DataFrame, np.ndarray]], slope: float, dwell: float) -> dict:
    """Smooth anew with ``dwell``, and compare with the true times of the switches."""
    delays, n_false, windows = [], 0, []
    for given, times in tables:
        seconds, matches = given["duration"][0], given[["match_a", "match_b"]].to_numpy().T
        table, ends = follow(matches, seconds, slope, dwell), given["onset"].to_numpy() + seconds
        n_before = times.searchsorted(ends)  # a decision is made at its window's end
        is_right = (table["attended"] == "B").to_numpy() == n_before % 2
        is_steady = n_before == times.searchsorted(ends - seconds)
        n_false += np.sum(is_right[:-1] & ~is_right[1:] & (np.diff(n_before) == 0))
        for number, time in enumerate(times, 1):
            delays.append(min(ends[is_right & (n_before == number)], default=np.inf) - time)
        alone = table["window_probability_a"].where(n_before % 2 == 0, lambda p: 1 - p)
        windows.append(table.assign(is_right=is_right, alone=alone.where(is_steady)))
    pooled = pd.concat(windows)
    alone = pooled["alone"].dropna()
    return {
        "switches": len(delays),
        "median delay (s)": np.median(delays),
        "90% of delays under (s)": np.quantile(delays, 0.9, method="higher"),
        "false switches per minute": 60 * n_false / pooled["duration"].sum(),
        "accuracy": pooled["is_right"].mean(),
        "confidence": pooled["confidence"].mean(),
        "accuracy of a window alone": (alone > 0.5).mean(),
        "confidence of a window alone": np.maximum(alone, 1 - alone).mean(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.attention", description=__doc__)
    parser.add_argument("experiment", choices=["cocktail", "switches"])
    parser.add_argument("--config", help="such as linear; by default, the default recipe")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--snr", type=float, default=0.002, help="of the simulated listeners")
    args = parser.parse_args()
    if args.experiment == "cocktail":
        cocktail(args.config, args.seed)
    else:
        switches(args.config, args.seed, args.snr)
