"""The effect of each loss on simulated EEG, MEG and fMRI, and the scores at zero signal.

Usage: python -m experiments.benji.losses OUT_FOLDER

Each variant is ``benji demo`` with one change, over three seeds, which set both the data and the
training. The losses act on the networks, so their variants leave the linear paths out.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from neurolingua.benji import BenjiDataModule, load
from neurolingua.benji.cli import main as benji
from neurolingua.benji.data.trials import by_key, read_windows
from neurolingua.benji.decoding.experts import NETWORK
from neurolingua.benji.system import BenjiSystem
from neurolingua.common.cli.options import parse

SEEDS = range(3)
NETWORKS = "--model.linear_path=false"
VARIANTS = {
    "All losses": [NETWORKS],
    "No cross-modal loss": [NETWORKS, "--model.cross_modal_weight=0"],
    "No adversary": [NETWORKS, "--model.adversarial_weight=0"],
    "Contrastive loss alone": [
        NETWORKS,
        "--model.cross_modal_weight=0",
        "--model.adversarial_weight=0",
    ],
    "No band loss": [NETWORKS, "--model.band_weight=0"],
    "No smoothness loss": [NETWORKS, "--model.smoothness_weight=0"],
    "Default, with the linear paths": [],
    "Default, at zero signal": ["--data.simulation.snr=0"],
}
KEYS = (
    *("top1", "top1_ridge", "rank_accuracy", "rank_accuracy_ridge", "rank_accuracy_p"),
    *(
        "rank_accuracy/words",
        "calibration_error",
        "generation_accuracy",
        "generation_accuracy_ridge",
    ),
    *(f"generation_accuracy/{modality}" for modality in ("eeg", "meg", "fmri")),
)


def probe(run: Path, data: BenjiDataModule) -> dict[str, float]:
    """Measure, on test trials, what the two auxiliary losses of stage 1 are meant to change."""
    model, groups = load(run).model, by_key(data.trials["test"])
    x = np.vstack(
        [
            model.ensemble(k).experts[NETWORK].embed_trials(read_windows(own))
            for k, own in groups.items()
        ]
    )
    trials = [(*trial.key, trial.word) for own in groups.values() for trial in own]
    modalities, subjects, words = np.array(trials).T
    cosines = np.where(modalities[:, None] != modalities, x @ x.T, -np.inf)
    named = [
        cross_val_score(LogisticRegression(), x[modalities == name], subjects[modalities == name])
        for name in np.unique(modalities)
    ]
    return {
        "nearest trial of another modality has the word": np.mean(
            words[cosines.argmax(1)] == words
        ),
        "a probe names the subject": np.mean(named),
    }


def main(folder: Path) -> None:
    """Run what is not yet in ``folder``, and print means and standard deviations."""
    rows = []
    for seed in SEEDS:
        for number, (name, options) in enumerate(VARIANTS.items()):
            run = folder / f"variant-{number}-seed-{seed}"
            seeds = f"--seed_everything={seed}", f"--data.simulation.seed={seed}"
            arguments = [f"--out={run}", *seeds, *options]
            if not (run / "metrics.json").exists() and benji(["demo", "--resume", *arguments]):
                sys.exit(1)
            scores = json.loads((run / "metrics.json").read_text())
            data = parse(BenjiSystem(), "demo", arguments).build(None)[1]
            data.setup()
            rows.append(
                {"variant": name, **{k: scores[f"test/{k}"] for k in KEYS}, **probe(run, data)}
            )
    groups = pd.DataFrame(rows).groupby("variant", sort=False)
    means, spreads = (table.map("{:.3f}".format) for table in (groups.mean(), groups.std()))
    print("Simulated data", (means + " ± " + spreads).T.to_string(), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
