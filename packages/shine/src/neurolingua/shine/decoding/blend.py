"""The weighted sum of the network's and the linear path's outputs, and the speech threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from neurolingua.common.statistics import subject_weights
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.shine.data.targets import Kind, rows_of
from neurolingua.shine.decoding.detection import choose_threshold

# The network's share is never 0, so that val/score shows its progress from the first epoch.
SHARES = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 1.0)


class Outputs(NamedTuple):
    """One segment's ``(n_outputs, n_times)`` from each path, network first, and its target."""

    subject: str
    paths: Sequence[Floats]
    target: Floats


@dataclass(frozen=True)
class Blend:
    """Weights and a speech threshold, chosen on validation data. The default is a plain sum.

    Attributes
    ----------
    weights : list of list of float or None
        ``(n_paths, n_outputs)``.
    share : float
        The network's share, after scaling both paths to the same standard deviation.
    threshold, slope : float
        Of the logistic curve that maps the speech row to 0 to 1, with speech above 0.5.
    """

    weights: list[list[float]] | None = None
    share: float = 1.0
    threshold: float = 0.0
    slope: float = 1.0

    def mix(self, paths: Sequence[Floats]) -> Floats:
        """Return the weighted sum of the paths' ``(n_outputs, n_times)``."""
        weights = np.array(self.weights or np.ones((len(paths), 1)), np.float32)[..., None]
        mixed: Floats = weights[0] * paths[0]
        for weight, path in zip(weights[1:], paths[1:], strict=True):
            mixed += weight * path
        return mixed

    def __call__(self, paths: Sequence[Floats], kinds: Sequence[Kind]) -> Floats:
        """Return the decoder's ``(n_outputs, n_times)``."""
        output = self.mix(paths)
        if "speech" in kinds:
            output[-1] = special.expit(self.slope * (output[-1] - self.threshold))
        return output

    @classmethod
    def choose(cls, segments: Sequence[Outputs], kinds: Sequence[Kind], luck: float = 0) -> "Blend":
        """Return the blend with the highest sum of r over ``kinds``, subjects counting equally.

        The network keeps the least share unless it explains more than ``luck`` of the variance
        that is left at that share.
        """
        blend = cls() if len(segments[0].paths) == 1 else cls._weigh(segments, kinds, luck)
        if "speech" not in kinds:
            return blend
        values = np.concatenate([blend.mix(segment.paths)[-1] for segment in segments])
        is_speech = np.concatenate([segment.target[-1] > 0 for segment in segments])
        threshold, spread = choose_threshold(values, is_speech), float(values.std())
        return replace(blend, threshold=threshold, slope=2 / (spread or 1))

    @classmethod
    def _weigh(cls, segments: Sequence[Outputs], kinds: Sequence[Kind], luck: float) -> "Blend":
        covariances = np.stack([_covariances(segment) for segment in segments])
        per_segment = subject_weights([segment.subject for segment in segments])
        deviations = np.sqrt(np.einsum("s,sopp->po", per_segment, covariances[..., :2, :2]))
        shares = np.array(SHARES)
        weights = np.c_[shares, 1 - shares][..., None] / deviations.clip(1e-12)
        products = np.einsum("kpo,sop->kso", weights, covariances[..., :2, 2])
        variances = np.einsum("kpo,sopq,kqo->kso", weights, covariances[..., :2, :2], weights)
        r = per_segment @ (products / np.sqrt(variances * covariances[..., 2, 2]).clip(1e-12))
        scores = np.mean([r[:, rows].mean(axis=1) for rows in rows_of(kinds).values()], axis=0)
        least, most = np.maximum([scores[0], scores.max()], 0) ** 2
        best = scores.argmax() if most - least >= luck * (1 - least) else 0
        return cls(weights[best].tolist(), SHARES[best])


def _covariances(segment: Outputs) -> np.ndarray:
    """Return the covariances of network, linear path and target, ``(n_outputs, 3, 3)``."""
    series = np.stack([*segment.paths, segment.target], axis=1, dtype=np.float64)
    series -= series.mean(axis=-1, keepdims=True)
    covariances: np.ndarray = series @ series.mT / series.shape[-1]
    return covariances
