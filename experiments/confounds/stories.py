"""Confounded designs for BENJI's model of stories. A real response follows the words' vectors."""

from collections.abc import Iterator

import numpy as np

from experiments.confounds.design import Design, Row, bumps, drift
from experiments.confounds.words import N_DIMS, N_VOXELS, TR, Participant, make_vectors

N_WORDS, N_VOLUMES = 1500, 310


def _tell(rng: np.random.Generator) -> tuple[dict, np.ndarray, np.ndarray]:
    """Return vectors, and the words and onsets of a story whose topic wanders."""
    vectors = make_vectors(rng, 60)
    fit = drift(rng, N_DIMS, N_WORDS, 100).T @ np.array([*vectors.values()]).T
    words = np.array([*vectors])[(0.2 * fit + rng.gumbel(size=fit.shape)).argmax(axis=1)]
    gaps = 0.2 + rng.exponential(0.2, N_WORDS)
    return vectors, words, gaps.cumsum() / gaps.sum() * (N_VOLUMES * TR - 20)


def story_drift(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """A story's topic wanders, and six listeners' fMRI drifts alike, as when they tire."""
    (vectors, words, onsets), shared = _tell(rng), drift(rng, N_VOXELS, N_VOLUMES, 20 / TR)
    for name in "abcdef":
        confound = 2 * shared + drift(rng, N_VOXELS, N_VOLUMES, 8 / TR)
        yield Participant(rng, response / 2, vectors, name).scanned(words, onsets, confound)


def story_motion(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Listeners move their heads at some words, and the manifest has that motion as confounds."""
    vectors, words, onsets = _tell(rng)
    is_funny = np.array([vectors[word][0] > 0.8 for word in words])
    laughs = bumps(onsets[is_funny] + 4, 2, 1 / TR, N_VOLUMES).sum(axis=0)
    for name in "abc":
        motion = drift(rng, 6, N_VOLUMES, 2) + np.outer(rng.standard_normal(6), laughs)
        confound = rng.standard_normal((N_VOXELS, 6)) @ motion
        row = Participant(rng, response / 2, vectors, name).scanned(words, onsets, confound)
        yield row | {"confounds": motion.T}


def story_shifted(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Four listeners share a strong response to the story, but it is five minutes out of step."""
    vectors, words, onsets = _tell(rng)
    stray = Participant(rng, 1, vectors).scanned(words, onsets, np.zeros((N_VOXELS, N_VOLUMES)))
    confound = np.roll(stray["recording"], round(300 / TR), axis=1)
    for name in "abcd":
        yield Participant(rng, response, vectors, name).scanned(words, onsets, confound)


DESIGNS = [
    Design("benji", story_drift, ("--data.folds=3",)),
    *(Design("benji", rows) for rows in (story_motion, story_shifted)),
]
