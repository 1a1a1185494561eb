"""Pereira, cut to 60 words and 4 subjects at random: the default fit beside two tuned ridges.

Usage: python -m experiments.benji.few_words DATA_FOLDER [N_SEEDS]

Stage 2 is left out, since decoding does not use it.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from neurolingua import benji
from neurolingua.neurodata import read_vectors

N_WORDS, N_SUBJECTS, N_FOLDS = 60, 4, 5


def ridge(trials: np.ndarray, vectors: np.ndarray) -> float:
    """Return rank accuracy in the same folds, with the penalty chosen by leaving one word out."""
    model, scores = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 6, 13))), []
    for fold in range(N_FOLDS):
        is_test = np.arange(len(trials)) % N_FOLDS == fold
        targets = normalize(vectors)
        targets -= targets[~is_test].mean(axis=0)
        predicted = model.fit(trials[~is_test], targets[~is_test]).predict(trials[is_test])
        cosines = cosine_similarity(predicted, targets[is_test])
        scores.append((cosines < cosines.diagonal()[:, None]).sum(1).mean() / (len(cosines) - 1))
    return float(np.mean(scores))


def main(folder: Path, n_seeds: int) -> None:
    """Print a row per seed."""
    file = folder / "glove" / "pereira-180.300d.txt"
    vectors, paths = read_vectors(file), sorted((folder / "pereira").glob("*.txt"))
    print("| Seed | BENJI | Its ridge | RidgeCV | Lead over the better |\n|---|---|---|---|---|")
    for seed in range(n_seeds):
        rng = np.random.default_rng(seed)
        words = [vectors.words[at] for at in sorted(rng.permutation(len(vectors))[:N_WORDS])]
        with TemporaryDirectory() as source:
            by_ridge = []
            for at in rng.permutation(len(paths))[:N_SUBJECTS]:
                table = pd.read_csv(paths[at], sep=" ", index_col="word").loc[words]
                table.to_csv(Path(source, paths[at].name), sep=" ")
                by_ridge.append(ridge(table.to_numpy(), vectors.lookup(words)))
            options = {"vectors": file, "generator_epochs": 0, "seed_everything": seed}
            metrics = benji.fit(source, config="pereira", **options).metrics
        scores = (
            metrics["test/rank_accuracy"],
            metrics["test/rank_accuracy_ridge"],
            np.mean(by_ridge),
        )
        cells = " | ".join(f"{score:.3f}" for score in scores)
        print(f"| {seed} | {cells} | {scores[0] - max(scores[1:]):+.3f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 10)
