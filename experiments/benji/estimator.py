"""Pereira, one subject at a time: `WordDecoder` beside scikit-learn's `RidgeCV`.

Usage: python -m experiments.benji.estimator DATA_FOLDER
"""

import sys
import time
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from neurolingua.benji import WordDecoder
from neurolingua.neurodata import load_recordings, read_vectors

N_FOLDS, N_SHUFFLES = 5, 8


def main(folder: Path) -> None:
    """Print a row per model. A word's fold is its line in the file of vectors, modulo 5."""
    file = folder / "glove" / "pereira-180.300d.txt"
    vectors = read_vectors(file)
    words, rng = np.array(vectors.words), np.random.default_rng(0)
    folds = PredefinedSplit(np.arange(len(words)) % N_FOLDS)
    subjects = []
    for recording in load_recordings(folder / "pereira", "pereira"):
        rows = [recording.events["text"].tolist().index(word) for word in words]
        subjects.append(recording.signal.read().T[rows])

    def ridge(trials: np.ndarray) -> list[float]:
        model, scores = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 6, 7))), []
        for train, test in folds.split():
            targets = normalize(vectors.matrix)
            targets -= targets[train].mean(axis=0)
            predicted = model.fit(trials[train], targets[train]).predict(trials[test])
            cosines = cosine_similarity(predicted, targets[test])
            scores.append((cosines < cosines.diagonal()[:, None]).sum(1).mean() / (len(test) - 1))
        return scores

    decoder = WordDecoder(file)
    models = {
        "WordDecoder": lambda x: cross_val_score(decoder, x, words, cv=folds),
        "RidgeCV": ridge,
    }
    print("| Model | Rank accuracy | Range over subjects | CPU s per subject |\n|---|---|---|---|")
    for name, validate in models.items():
        start = time.process_time()
        scores = np.mean([validate(trials) for trials in subjects], axis=1)
        seconds = (time.process_time() - start) / len(subjects)
        spread = f"{scores.min():.3f} to {scores.max():.3f}"
        print(f"| {name} | {scores.mean():.3f} | {spread} | {seconds:.2f} |")
    nulls = [
        cross_val_score(decoder, trials, rng.permutation(words), cv=folds)
        for trials in subjects
        for _ in range(N_SHUFFLES)
    ]
    print(f"\nWordDecoder on shuffled words: {np.mean(nulls):.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
