"""How one subject's trials are scaled and reduced, as learnt from training trials alone.

Nothing is measured on the trials that are decoded, so a trial's result does not depend on others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from neurolingua.benji.data.layouts import Layout
from neurolingua.benji.data.matrices import TrialMatrix
from neurolingua.benji.data.trials import Key, Trial, by_key, in_blocks, read_windows
from neurolingua.common.linear.pca import decompose
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.recordings.signals import ArraySignal, Floats
from neurolingua.neurodata.recordings.windows import evenly_spaced

MAX_TRIALS = 50_000  # of one subject, for PCA and the linear path
BIN = 0.05  # s over which features average

_SAMPLE_VALUES = 2**25


@dataclass(frozen=True, eq=False)
class SubjectTransform:
    """The scaling and PCA of one subject's trials or, for the generic subject, of all.

    Attributes
    ----------
    index : int
        The subject's row in the encoder's subject layers; 0 is the generic subject.
    centre, gain : array, shape (n_chans, 1)
        A channel is scaled as ``(x - centre) * gain``.
    clip : float
        Limit on scaled samples.
    mean : array, shape (n_chans, n_times)
        The mean scaled response.
    mean_features : array, shape (n_features,)
    axes : array, shape (n_chans, n_components), or None
        In fMRI, the principal axes of the voxels; padded with zero columns.
    """

    layout: Layout
    index: int
    centre: Floats
    gain: Floats
    clip: float
    mean: Floats
    mean_features: Floats
    axes: Floats | None = None

    @classmethod
    def fit(
        cls, trials: Sequence[Trial], index: int, preprocessing: Preprocessing, n_components: int
    ) -> "SubjectTransform":
        """Measure ``trials``, which share a layout."""
        layout = trials[0].layout
        n_sampled = _SAMPLE_VALUES // (layout.n_chans * layout.n_times) + 2
        sample = read_windows(evenly_spaced(trials, n_sampled, endpoint=True))
        scaled = preprocessing.scale(ArraySignal(np.hstack(list(sample))))
        # Windows of EEG and MEG are centred on their baselines, in whatever unit they come.
        centre, zero = scaled.centre * layout.is_fmri, np.zeros(1, np.float32)
        clip = preprocessing.clip or np.inf
        transform = cls(layout, index, centre, scaled.gain, clip, mean=zero, mean_features=zero)
        trials = evenly_spaced(trials, MAX_TRIALS, endpoint=True)
        transform = replace(
            transform,
            mean=_average(transform.deviations, trials),
            mean_features=_average(transform.features, trials),
        )
        if not layout.is_fmri:
            return transform
        matrix = TrialMatrix.of(transform.features, trials).features
        axes = decompose(matrix, n_components).axes(matrix)
        return replace(transform, axes=np.pad(axes, ((0, 0), (0, n_components - axes.shape[1]))))

    def inputs(self, windows: Floats) -> Floats:
        """Return what the encoder takes: ``(n_trials, n_chans or n_components, n_times)``."""
        if self.axes is None:
            return self.normalised(windows)
        return self.components(self.features(windows))

    def components(self, voxels: Floats) -> Floats:
        """Return ``(n_trials, n_components, 1)`` with about the variance of ``voxels``."""
        assert self.axes is not None
        return (voxels @ self.axes * self._kept_fraction**0.5)[..., None]

    @property
    def images(self) -> Floats:
        """The inverse of `components`: each one's voxels, ``(n_chans, n_components)``."""
        assert self.axes is not None
        return self.axes / self._kept_fraction**0.5

    def features(self, windows: Floats) -> Floats:
        """Return what the linear path takes: centred means of bins, ``(n_trials, n_features)``."""
        features = self.binned(self.normalised(windows))
        features -= self.mean_features
        return features

    def deviations(self, windows: Floats) -> Floats:
        """Return what stage 2 predicts: scaled windows less the mean response."""
        scaled = self._clipped(self._scaled(windows))
        scaled -= self.mean
        return scaled

    def plain_features(self, windows: Floats) -> Floats:
        """Return what the baselines take, and what generated responses are compared with."""
        return self.binned(self.deviations(windows))

    def restore(self, deviations: Floats) -> Floats:
        """Undo `deviations`: return windows in the unit of the recordings."""
        spread = np.divide(1, self.gain, out=np.zeros_like(self.gain), where=self.gain > 0)
        return (deviations + self.mean) * spread + self.centre

    def binned(self, windows: Floats) -> Floats:
        """Average windows in bins of about `BIN` seconds, and flatten them."""
        return (windows if self.layout.is_fmri else windows @ self._bins).reshape(len(windows), -1)

    def unbinned(self, features: Floats) -> Floats:
        """Interpolate features into windows, ``(n_trials, n_chans, n_times)``."""
        if self.layout.is_fmri:
            return features[..., None]
        bins = torch.from_numpy(features).unflatten(1, (self.layout.n_chans, -1))
        return F.interpolate(bins, self.layout.n_times, mode="linear").numpy()

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "SubjectTransform":
        """Undo `dataclasses.asdict`."""
        return replace(cls(**values), layout=Layout.from_dict(values["layout"]))

    @property
    def _kept_fraction(self) -> float:
        return np.shape(self.axes)[1] / self.layout.n_chans  # type: ignore[arg-type]

    @cached_property
    def _bins(self) -> Floats:
        """The weights by which samples average into bins, ``(n_times, n_bins)``."""
        n_bins = min(self.layout.n_times, max(1, round(self.layout.duration / BIN)))
        return F.adaptive_avg_pool1d(torch.eye(self.layout.n_times), n_bins).numpy()

    def _scaled(self, windows: Floats) -> Floats:
        scaled = windows - self.centre
        scaled *= self.gain
        return scaled

    def _clipped(self, scaled: Floats) -> Floats:
        return scaled if self.clip == np.inf else scaled.clip(-self.clip, self.clip, out=scaled)

    def normalised(self, windows: Floats) -> Floats:
        """Scale channels, then each trial to unit power, which limits artefacts and unit errors."""
        scaled = self._scaled(windows)
        power = np.einsum("nct,nct->n", scaled, scaled) / scaled[0].size
        scaled /= np.sqrt(np.where(power > 0, power, 1))[:, None, None]
        return self._clipped(scaled)


def with_generic(trials: Sequence[Trial]) -> dict[Key, list[Trial]]:
    """Group trials by subject and, for EEG and MEG, all once more under the generic subject."""
    groups = by_key(trials)
    for trial in trials:
        if not trial.layout.is_fmri:
            groups.setdefault(trial.key.generic, []).append(trial)
    return groups


def _average(transform: Callable[[Floats], Floats], trials: Sequence[Trial]) -> Floats:
    sums = [transform(read_windows(block)).sum(axis=0) for block in in_blocks(trials)]
    return np.sum(sums, axis=0) / len(trials)
