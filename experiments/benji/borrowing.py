"""Pereira: the published ridge, and the linear path by the number of subjects that it learns from.

Usage: python -m experiments.benji.borrowing DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge

from neurolingua.benji.data.matrices import TrialMatrix
from neurolingua.benji.data.trials import Key
from neurolingua.benji.decoding.linear import SETTINGS, Sample, fit_paths
from neurolingua.benji.decoding.ranking import ranks_of, unit
from neurolingua.common.metrics import rank_accuracy
from neurolingua.neurodata import ArraySignal, load_recordings, read_vectors

N_FOLDS = 5


def main(folder: Path) -> None:
    """Print a row per model. The path has its default setting, and no network beside it."""
    lexicon = read_vectors(folder / "glove" / "pereira-180.300d.txt")
    words, vectors = np.array(lexicon.words), np.array(lexicon.matrix)
    responses = {}
    for recording in load_recordings(folder / "pereira", "pereira"):
        rows = [recording.events["text"].tolist().index(word) for word in words]
        responses[Key("fmri", recording.subject)] = recording.signal.read().T[rows]

    ranks: dict[str, list[np.ndarray]] = {}
    for fold in range(N_FOLDS):
        is_test = np.arange(len(words)) % N_FOLDS == fold
        right = np.arange(is_test.sum())[:, None]

        def centred(rows: np.ndarray, is_train: np.ndarray = ~is_test) -> np.ndarray:
            return rows - rows[is_train].mean(axis=0)

        scaled = {key: centred(x) / x[~is_test].std(axis=0) for key, x in responses.items()}
        for x in scaled.values():
            predicted = Ridge(100).fit(x[~is_test], centred(vectors)[~is_test]).predict(x[is_test])
            found = ranks_of(predicted, unit(centred(vectors)[is_test]), right)
            ranks.setdefault("Ridge, λ = 100", []).append(found)

        targets = unit(centred(unit(vectors)))
        by_word = dict(zip(words, targets, strict=True))
        features = {key: centred(unit(x)) * x.shape[1] ** 0.5 for key, x in scaled.items()}
        columns = np.arange(np.sum(~is_test))
        samples = [
            (
                key,
                Sample(TrialMatrix(ArraySignal(x[~is_test].T), columns), words[~is_test], by_word),
            )
            for key, x in features.items()
        ]
        for size in (1, 2, 4, 8):
            for first in range(0, len(samples), size):
                (paths,) = fit_paths(dict(samples[first : first + size]), {}, SETTINGS[:1]).values()
                ranks.setdefault(f"Linear path, subjects in groups of {size}", []).extend(
                    ranks_of(
                        features[key][is_test] @ path.decoding,
                        unit(targets[is_test] @ path.coding),
                        right,
                    )
                    for key, path in paths.items()
                )

    print("| Model | Top-1 | Top-3 | Rank accuracy |\n|---|---|---|---|")
    for name, own in ranks.items():
        found = np.array(own)
        scores = np.mean(found <= 1), np.mean(found <= 3), rank_accuracy(found, len(right)).mean()
        print(f"| {name} |", " | ".join(f"{score:.3f}" for score in scores), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
