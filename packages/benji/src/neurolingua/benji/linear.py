"""The linear path: ridge regression that borrows strength across subjects.

Voxels do not correspond between people, but words do. Which words look alike to the other
subjects, and to the vectors, gives each word a code. A subject's features are weighted by how
much of their own variance follows the codes. Then trials and vectors are both regressed on the
codes, and meet there. The constants were chosen on validation words and runs of real fMRI.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurolingua.benji.pca import Spectrum, combine, decompose
from neurolingua.benji.trials import ANYONE, Key
from neurolingua.neurodata.signals import ArraySignal, Derived, Floats, Signal

PENALTIES = (0.1, 1.0, 10.0, 100.0)  # in units of a trial's power
RANK = 1000  # components that regression may use
N_CODES = 64

_PROFILE_RANK = 128
_SHRINKAGE = 3.0  # components stronger than this count fully, as structure and as shared noise
_VECTOR_WEIGHT, _VECTOR_SHRINKAGE, _VECTOR_PENALTY = 0.2, 1.0, 5.0
_EMPHASIS = 1.5  # the power of a feature's agreement that weights it
_TRUSTED_TRIALS = 70  # the scale on which generated patterns stop avoiding noisy directions


class Profile(NamedTuple):
    """How alike ``words`` are to one subject: ``factors @ factors.T``, with eigenvalues below 1."""

    words: tuple[str, ...]
    factors: Floats


@dataclass(frozen=True)
class LinearPath:
    """One view's linear maps.

    Attributes
    ----------
    decoding : array, shape (n_features, n_codes)
        From a trial to a code.
    coding : array, shape (n_dims, n_codes)
        From a word's vector to a code.
    encoding : array, shape (n_codes, n_features)
        From a code to a response, up to a factor.
    profile : Profile
        What other subjects borrow, later ones included.
    """

    decoding: Floats
    coding: Floats
    encoding: Floats
    profile: Profile


class Sample:
    """A view's trials.

    Parameters
    ----------
    matrix : Signal
        Centred features, ``(n_features, n_trials)``.
    words : sequence of str
        Each trial's word.
    vectors : mapping of str to array
        Centred unit vectors.
    """

    def __init__(self, matrix: Signal, words: Sequence[str], vectors: Mapping[str, Floats]) -> None:
        distinct, self.word_of, counts = np.unique(words, return_inverse=True, return_counts=True)
        self.words: tuple[str, ...] = tuple(distinct.tolist())
        self.roots = np.sqrt(counts, dtype=np.float32)[:, None]
        self.vectors = self.roots * np.stack([vectors[word] for word in self.words])
        self.matrix, self.spectrum = matrix, decompose(matrix, RANK)

    def profile(self, spectrum: Spectrum) -> Profile:
        """Sum the components of the trials, or of their weighted features, by word."""
        sums = np.zeros((len(self.words), len(spectrum.powers)), np.float32)
        np.add.at(sums, self.word_of, spectrum.scores)
        factors = sums / self.roots * np.sqrt(_share(spectrum.powers, _SHRINKAGE))
        scores, powers = _leading(factors, _PROFILE_RANK)
        return Profile(self.words, scores * np.sqrt(powers))

    def codes(self, others: Sequence[Profile]) -> Spectrum:
        """Return the words' consensus, and the weight of each of its axes, at most 1."""
        scores, powers = _leading(self.vectors, RANK)
        factors = [scores * np.sqrt(_VECTOR_WEIGHT * _share(powers, _VECTOR_SHRINKAGE))]
        for words, theirs in others:
            rows = {word: row for row, word in enumerate(words)}
            padded = np.pad(theirs, ((0, 1), (0, 0))) / len(others) ** 0.5
            factors.append(padded[[rows.get(word, -1) for word in self.words]])
        scores, powers = _leading(np.hstack(factors), N_CODES)
        return Spectrum(scores, powers / powers.max(initial=0))

    def by_trial(self, codes: Floats) -> Floats:
        """Repeat the words' orthonormal codes for their trials, keeping them orthonormal."""
        return (codes / self.roots)[self.word_of]

    def weights(self, codes: Spectrum) -> Floats:
        """Weight each feature by the share of its own variance that follows the codes."""
        scores, powers = self.spectrum
        shared = combine(self.matrix, scores * _share(powers, _SHRINKAGE))
        targets = self.by_trial(codes.scores * codes.powers**2)
        following = np.zeros((self.matrix.n_chans, targets.shape[1]), np.float32)
        own, total = np.zeros((2, self.matrix.n_chans), np.float32)
        for first, block in self.matrix.blocks():
            rows = slice(first, first + block.shape[1])
            total += np.square(block).sum(axis=1)
            block -= shared @ scores[rows].T
            own += np.square(block).sum(axis=1)
            following += block @ targets[rows]
        weights = (np.square(following).sum(axis=1) / np.where(own > 0, own, 1)) ** _EMPHASIS
        power = float(np.square(weights, dtype=float) @ total) / total.size / len(scores)
        return weights / (power**0.5 or 1)


def fit_paths(
    samples: Mapping[Key, Sample], earlier: Mapping[Key, Profile], penalties: Sequence[float]
) -> list[dict[Key, LinearPath]]:
    """Fit the views of one encoder together, once for each penalty.

    ``earlier`` are the profiles of subjects whose trials are no longer at hand.
    """

    def consensus(key: Key, profiles: Mapping[Key, Profile]) -> Spectrum:
        # A view's own noise must not shape its codes, and anyone's view holds all subjects.
        others = {**earlier, **profiles} if key.subject != ANYONE else {}
        return samples[key].codes([p for k, p in others.items() if k not in (key, key.generic)])

    profiles = {key: sample.profile(sample.spectrum) for key, sample in samples.items()}
    weighted = {
        key: _Weighted(sample.matrix, sample.weights(consensus(key, profiles)))
        for key, sample in samples.items()
    }
    spectra = {key: decompose(matrix, RANK) for key, matrix in weighted.items()}
    profiles = {key: sample.profile(spectra[key]) for key, sample in samples.items()}

    paths: list[dict[Key, LinearPath]] = [{} for _ in penalties]
    for key, sample in samples.items():
        axes, powers = consensus(key, profiles)
        vectors, matrix = sample.vectors, weighted[key]
        gram = vectors.T @ vectors + _VECTOR_PENALTY * np.eye(vectors.shape[1], dtype=np.float32)
        coding = np.linalg.solve(gram, vectors.T @ (axes * powers))
        encoding = _patterns(sample, sample.by_trial(axes))
        for fitted, penalty in zip(paths, penalties, strict=True):
            decoding = spectra[key].solve(matrix, sample.by_trial(axes * powers), penalty)
            fitted[key] = LinearPath(matrix.weights * decoding, coding, encoding, profiles[key])
    return paths


def _patterns(sample: Sample, codes: Floats) -> Floats:
    """Regress the trials on their codes, damping the directions in which few trials mislead."""
    scores, powers = sample.spectrum
    doubt = _share(powers, (len(scores) / _TRUSTED_TRIALS) ** 2)
    return combine(sample.matrix, codes - (scores * doubt) @ (scores.T @ codes)).T


class _Weighted(Derived):
    def __init__(self, source: Signal, weights: Floats) -> None:
        super().__init__(source)
        self.weights = weights[:, None]

    def _read(self, start: int, stop: int) -> Floats:
        return self.source.read(start, stop) * self.weights


def _share(powers: Floats, shrinkage: float) -> Floats:
    return powers / (powers + shrinkage)


def _leading(factors: Floats, n_components: int) -> Spectrum:
    """Return the leading eigenvectors and eigenvalues of ``factors @ factors.T``."""
    if not factors.size:
        return Spectrum(factors, factors[0])
    scores, powers = decompose(ArraySignal(factors.T), RANK)
    return Spectrum(scores[:, :n_components], powers[:n_components] * factors.shape[1])
