"""The linear path: ridge regression that borrows strength across subjects.

Voxels do not correspond between people, but words do. Each word gets a code: its scores on the
leading eigenvectors of a word-by-word similarity matrix, averaged over the other subjects and
the word vectors. A subject's features are weighted by how much of their variance follows the
codes. One regression maps trials to codes and another maps vectors to codes, and the two are
compared by cosine. The constants were chosen on validation words and runs of real fMRI.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurolingua.benji.data.matrices import TrialMatrix
from neurolingua.benji.data.trials import ANYONE, Key
from neurolingua.common.linear.pca import Spectrum, combine, decompose
from neurolingua.neurodata.recordings.signals import ArraySignal, Derived, Floats

RANK = 1000  # components that regression may use
N_CODES = 64

_PROFILE_RANK = 128
_SHRINKAGE = 3.0  # components stronger than this count fully, as structure and as shared noise
_VECTOR_WEIGHT, _VECTOR_SHRINKAGE, _VECTOR_PENALTY = 0.2, 1.0, 5.0
_QUORUM = 7  # fewer other subjects have less say, as their noise does not average out
_TRUSTED_TRIALS = 70  # the scale on which generated patterns stop avoiding noisy directions


class Setting(NamedTuple):
    """The linear path's hyperparameters, which are chosen on validation trials.

    Attributes
    ----------
    emphasis : float
        The power of a feature's agreement that weights it. High suits few informative features.
    penalty : float
        Ridge's penalty, in units of a trial's power.
    """

    emphasis: float
    penalty: float


SETTINGS = tuple(Setting(e, p) for e in (1.5, 0.5) for p in (0.1, 3.0, 100.0))  # the default first


class Profile(NamedTuple):
    """A subject's similarities of ``words``: ``factors @ factors.T``, eigenvalues below 1."""

    words: tuple[str, ...]
    factors: Floats


@dataclass(frozen=True)
class LinearMaps:
    """The maps of one subject's linear path.

    Attributes
    ----------
    decoding : array, shape (n_features, n_codes)
        From a trial to a code.
    coding : array, shape (n_dims, n_codes)
        From a word's vector to a code.
    encoding : array, shape (n_codes, n_features)
        From a code to a response, up to a factor.
    profile : Profile
        The subject's share in the codes of others, including those added by fine-tuning.
    """

    decoding: Floats
    coding: Floats
    encoding: Floats
    profile: Profile


class Sample:
    """One subject's trials, decomposed once for all settings.

    ``trials`` has their centred features, ``words`` the word of each, and ``vectors`` the words'
    centred unit vectors.
    """

    def __init__(
        self, trials: TrialMatrix, words: Sequence[str], vectors: Mapping[str, Floats]
    ) -> None:
        from scipy import sparse  # decoding does without

        distinct, word_of, counts = np.unique(words, return_inverse=True, return_counts=True)
        self.words: tuple[str, ...] = tuple(distinct.tolist())
        roots = np.sqrt(counts, dtype=np.float32)[:, None]
        self.vectors = roots * np.stack([vectors[word] for word in self.words])
        self.matrix, self.n_trials = trials.features, len(words)
        self.spectrum = decompose(self.matrix, RANK)
        self.squares = sum(np.einsum("ft,ft->f", x, x) for _, x in self.matrix.blocks())
        # It repeats words' orthonormal codes for their trials, and pools those by window.
        shares = (counts[word_of] * np.bincount(trials.columns)[trials.columns]) ** -0.5
        self.by_window = sparse.csr_array((shares, (trials.columns, word_of)), dtype=np.float32)

    def profile(self, spectrum: Spectrum) -> Profile:
        """Sum the components of the trials, or of their weighted features, by word."""
        sums = self.by_window.T @ spectrum.scores * np.sqrt(_share(spectrum.powers, _SHRINKAGE))
        scores, powers = _leading(sums, _PROFILE_RANK)
        return Profile(self.words, scores * np.sqrt(powers))

    def codes(self, others: Sequence[Profile]) -> Spectrum:
        """Return the words' codes, and the weight of each of its axes, at most 1."""
        scores, powers = _leading(self.vectors, RANK)
        factors = [scores * np.sqrt(_VECTOR_WEIGHT * _share(powers, _VECTOR_SHRINKAGE))]
        for words, theirs in others:
            rows = {word: row for row, word in enumerate(words)}
            padded = np.pad(theirs, ((0, 1), (0, 0))) / max(len(others), _QUORUM) ** 0.5
            factors.append(padded[[rows.get(word, -1) for word in self.words]])
        scores, powers = _leading(np.hstack(factors), N_CODES)
        return Spectrum(scores, powers / powers.max(initial=0))

    def agreement(self, codes: Spectrum) -> Floats:
        """Return the share of each feature's own variance that follows the codes.

        Its own variance is what the strong components, which many features share, leave.
        """
        scores, powers = self.spectrum
        shared = combine(self.matrix, scores * _share(powers, _SHRINKAGE))
        targets = self.by_window @ (codes.scores * codes.powers**2)
        following = np.zeros((self.matrix.n_chans, targets.shape[1]), np.float32)
        own = np.zeros(self.matrix.n_chans, np.float32)
        for first, block in self.matrix.blocks():
            rows = slice(first, first + block.shape[1])
            block -= (scores[rows] @ shared.T).T
            own += np.einsum("ft,ft->f", block, block)
            following += block @ targets[rows]
        return np.divide(np.square(following).sum(axis=1), np.where(own > 0, own, 1))

    def coding(self, decoded: Floats) -> Floats:
        """Regress the codes that the trials decode to on their words' vectors.

        Aiming at these, rather than at the true codes, makes the mean of a word's trials match it.
        """
        gram = self.vectors.T @ self.vectors
        gram[np.diag_indices_from(gram)] += _VECTOR_PENALTY
        return np.linalg.solve(gram, self.vectors.T @ (self.by_window.T @ decoded))

    def encoding(self, codes: Floats) -> Floats:
        """Regress the trials on their codes, damping the directions in which few trials mislead."""
        doubt = (self.n_trials / _TRUSTED_TRIALS) ** 2
        return combine(self.matrix, codes - self.spectrum.fitted(codes, doubt)).T


def fit_paths(
    samples: Mapping[Key, Sample], earlier: Mapping[Key, Profile], settings: Collection[Setting]
) -> dict[Setting, dict[Key, LinearMaps]]:
    """Fit the subjects of one encoder together, once for each of ``settings``.

    ``earlier`` are the profiles of subjects whose trials are no longer at hand.
    """

    def consensus(key: Key, profiles: Mapping[Key, Profile]) -> Spectrum:
        # A subject's own noise must not shape their codes, and the generic one holds them all.
        others = {**earlier, **profiles} if key.subject != ANYONE else {}
        return samples[key].codes([p for k, p in others.items() if k not in (key, key.generic)])

    profiles = {key: sample.profile(sample.spectrum) for key, sample in samples.items()}
    agreement = {key: sample.agreement(consensus(key, profiles)) for key, sample in samples.items()}
    paths: dict[Setting, dict[Key, LinearMaps]] = {setting: {} for setting in settings}
    for emphasis in {setting.emphasis for setting in settings}:
        weighted = {k: _Weighted(own, agreement[k] ** emphasis) for k, own in samples.items()}
        tried = [setting for setting in settings if setting.emphasis == emphasis]
        spectra = {key: decompose(matrix, RANK) for key, matrix in weighted.items()}
        profiles = {key: sample.profile(spectra[key]) for key, sample in samples.items()}
        for key, sample in samples.items():
            (axes, powers), matrix = consensus(key, profiles), weighted[key]
            codes = sample.by_window @ (axes * powers)
            encoding = sample.encoding(sample.by_window @ axes)
            decodings = spectra[key].solve(matrix, codes, [setting.penalty for setting in tried])
            for setting, decoding in zip(tried, decodings, strict=True):
                coding = sample.coding(spectra[key].fitted(codes, setting.penalty))
                path = LinearMaps(matrix.weights * decoding, coding, encoding, profiles[key])
                paths[setting][key] = path
    return paths


def best_setting(errors: Mapping[Setting, np.ndarray]) -> Setting:
    """Return the default setting, unless another's errors per trial are clearly lower."""
    best = min(errors, key=lambda setting: errors[setting].mean())
    return best if is_clear(errors[SETTINGS[0]] - errors[best], 1.5) else SETTINGS[0]


def is_clear(gains: np.ndarray, n_errors: float) -> bool:
    """Whether the mean of the trials' ``gains`` exceeds that many standard errors."""
    return bool(gains.mean() > n_errors * gains.std() / len(gains) ** 0.5)


class _Weighted(Derived):
    """A sample's matrix with its features weighted, and a mean power of 1."""

    def __init__(self, sample: Sample, weights: Floats) -> None:
        super().__init__(sample.matrix)
        power = float(np.mean(np.square(weights, dtype=float) * sample.squares)) / sample.n_trials
        self.weights = weights[:, None] / (power**0.5 or 1)

    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        block *= self.weights
        return block


def _share(powers: Floats, shrinkage: float) -> Floats:
    return powers / (powers + shrinkage)


def _leading(factors: Floats, n_components: int) -> Spectrum:
    """Return the leading eigenvectors and eigenvalues of ``factors @ factors.T``."""
    if not factors.size:
        return Spectrum(factors, factors[0])
    scores, powers = decompose(ArraySignal(factors.T), RANK)
    return Spectrum(scores[:, :n_components], powers[:n_components] * factors.shape[1])
