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

_PROFILE_RANK, _DAMPED_RANK = 128, 256
_SHRINKAGE = 2.0  # components stronger than this count fully, as structure and as shared noise
_VECTOR_WEIGHT, _VECTOR_SHRINKAGE = 0.5, 1.0
_VECTOR_PENALTIES = 2.0, 5.0  # where words occur once, and where they repeat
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
    is_damped : bool
        Whether to damp the strong components first, which are mostly noise that features share.
    """

    emphasis: float
    penalty: float
    is_damped: bool


SETTINGS = (  # the default first
    *(Setting(2.0, penalty, is_damped=True) for penalty in (0.5, 3.0, 100.0)),
    *(Setting(0.5, penalty, is_damped=False) for penalty in (0.1, 3.0, 100.0)),
)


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
    slack : float
        The usual size of a trial's code along one axis; 0 in runs before format 4.
    """

    decoding: Floats
    coding: Floats
    encoding: Floats
    profile: Profile
    slack: float = 0.0

    def embed(self, features: Floats) -> Floats:
        """Return the trials' codes, at length 1 unless they are too weak to have a direction.

        Two classes have a single axis, on which length is all that tells a doubtful trial.
        """
        codes = features @ self.decoding
        return codes / np.hypot(np.linalg.norm(codes, axis=1, keepdims=True), self.slack).clip(
            1e-30
        )


class Sample:
    """One subject's trials, decomposed once for all settings.

    ``trials`` has their centred features, ``words`` the word of each, and ``vectors`` the words'
    centred unit vectors. With ``occurrences``, which names each trial's word in its context and
    which ``vectors`` then covers too, those get the codes. Words are still decoded alone.
    """

    def __init__(
        self,
        trials: TrialMatrix,
        words: Sequence[str],
        vectors: Mapping[str, Floats],
        occurrences: Sequence[str] | None = None,
    ) -> None:
        from scipy import sparse  # decoding does without

        distinct, firsts, word_of, counts = np.unique(
            words if occurrences is None else occurrences,
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        self.words: tuple[str, ...] = tuple(distinct.tolist())
        roots = np.sqrt(counts, dtype=np.float32)[:, None]
        self.vectors = roots * np.stack([vectors[words[first]] for first in firsts])
        self.meaning = _leading(roots * np.stack([vectors[word] for word in self.words]), RANK)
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
        scores, powers = self.meaning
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
        x, targets = self.vectors, self.by_window.T @ decoded
        is_wide = x.shape[1] > len(x)
        gram = x @ x.T if is_wide else x.T @ x
        gram[np.diag_indices_from(gram)] += _VECTOR_PENALTIES[self.n_trials >= 2 * len(x)]
        return (
            x.T @ np.linalg.solve(gram, targets)
            if is_wide
            else np.linalg.solve(gram, x.T @ targets)
        )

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
    for emphasis, is_damped in {(setting.emphasis, setting.is_damped) for setting in settings}:
        tried = [setting for setting in settings if setting.emphasis == emphasis]
        shares = agreement
        # Weighted features give better codes for the others, and those give better weights.
        for again in (True, False) if emphasis > 1 and len(samples) > 1 else (False,):
            weighted = {
                k: _Weighted(s, shares[k] ** emphasis, is_damped) for k, s in samples.items()
            }
            spectra = {key: decompose(matrix, RANK) for key, matrix in weighted.items()}
            profiles = {key: sample.profile(spectra[key]) for key, sample in samples.items()}
            if again:
                shares = {k: s.agreement(consensus(k, profiles)) for k, s in samples.items()}
        for key, sample in samples.items():
            (axes, powers), matrix = consensus(key, profiles), weighted[key]
            codes = sample.by_window @ (axes * powers)
            encoding = sample.encoding(sample.by_window @ axes)
            decodings = spectra[key].solve(matrix, codes, [setting.penalty for setting in tried])
            for setting, decoding in zip(tried, decodings, strict=True):
                fitted = spectra[key].fitted(codes, setting.penalty)
                slack = float(np.linalg.norm(fitted)) / max(1, fitted.size) ** 0.5
                maps = matrix.undo(decoding), sample.coding(fitted), encoding
                paths[setting][key] = LinearMaps(*maps, profiles[key], slack)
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

    def __init__(self, sample: Sample, weights: Floats, is_damped: bool) -> None:
        super().__init__(sample.matrix)
        scores, powers = sample.spectrum
        rank = _DAMPED_RANK * is_damped
        self.scores, powers = scores[:, :rank], powers[:rank]
        # With more trials than features, all components are strong; only the stronger are damped.
        shares = _share(powers, _SHRINKAGE * max(1, sample.n_trials / self.n_chans))
        loadings = combine(sample.matrix, self.scores) if is_damped else weights[:, None][:, :0]
        self.removed, self.powers = loadings * shares, powers * self.n_chans * shares
        squares = sample.squares - np.square(loadings) @ (shares * (2 - shares))
        power = float(np.mean(np.square(weights, dtype=float) * squares)) / sample.n_trials
        self.weights = weights[:, None] / (max(power, 0) ** 0.5 or 1)

    def undo(self, maps: Floats) -> Floats:
        """Turn ``maps`` of these features, ``(n_features, n_codes)``, into maps of the sample's."""
        maps = self.weights * maps
        return maps - (self.removed / self.powers) @ (self.removed.T @ maps)

    def _read(self, start: int, stop: int) -> Floats:
        block = self.source.read(start, stop)
        if self.removed.size:
            block -= self.removed @ self.scores[start:stop].T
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
