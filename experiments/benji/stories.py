"""BENJI's model of stories: on Alice, and against word trials on simulated listeners.

python -m experiments.benji.stories alice --out RUN [--shift 360] [--subjects s18 s23 ...]
python -m experiments.benji.stories listeners [--modality meg] [--snr 0]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from experiments.benchmarks.timing import DATA
from neurolingua import benji
from neurolingua.neurodata import Words, read_events

TR, LEAD = 2, 20  # s; the transcript's clock starts before the first volume


def alice(out: Path | None, shift: float, subjects: list[str] | None) -> None:
    """Cross-validate with the defaults, after rolling the volumes by ``shift`` seconds."""
    files = sorted((DATA / "alice").absolute().glob("*-timecourses.txt"))
    words = (DATA / "formats/textgrid/DownTheRabbitHoleFinal_exp120_pad_1.TextGrid").absolute()
    rolled = (np.roll(np.loadtxt(file).T, round(shift / TR), axis=1) for file in files)
    rows = {"recording": [*rolled] if shift else files, "subject": [f.name[:3] for f in files]}
    manifest = pd.DataFrame(rows).assign(tr=TR, onset=-LEAD, events=words)
    print(benji.fit(manifest, out=out, folds=5, subjects=subjects))


def listeners(modality: str, snr: float, seed: int) -> None:
    """Rank the words of a held-out story, from their onsets alone, by either route."""
    sizes = {"n_subjects": 2, "n_words": 60, "n_runs": 4, "story_words": 600, "sfreq": 64}
    with TemporaryDirectory() as folder:
        Words(modalities=modality, snr=snr, seed=seed, **sizes).write(root := Path(folder, "bids"))
        options = {"preprocessing": {"sfreq": 64, "lowpass": 20, "notch": None}}
        options |= {"split": "stimulus", "generator_epochs": 0}
        for continuous in (True, False):
            result, scores = benji.fit(root, continuous=continuous, **options), []
            for name, subject in result.scores.groupby("recording")["subject"].first().items():
                file = next(root.rglob(name))
                heard = read_events(file.with_name(f"{name.rpartition('_')[0]}_events.tsv"))
                words = sorted({*heard["text"]})
                ranked = result.decoder(file, words, subject, events=heard[["onset"]])
                right = ranked[ranked["word"] == heard["text"].to_numpy()[ranked["trial"]]]
                scores.append(1 - (right["rank"].mean() - 1) / (len(words) - 1))
            route, tested = "story" if continuous else "trials", result.scores["recording"].iloc[0]
            print(
                f"{route}: rank accuracy {np.mean(scores):.3f}, as on {tested}\n{result}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["alice", "listeners"])
    parser.add_argument("--out", type=Path)
    parser.add_argument("--shift", type=float, default=0)
    parser.add_argument("--subjects", nargs="+")
    parser.add_argument("--modality", default="eeg")
    parser.add_argument("--snr", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.data == "alice":
        alice(args.out, args.shift, args.subjects)
    else:
        listeners(args.modality, args.snr, args.seed)
