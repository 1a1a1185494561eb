"""Activation patterns: the covariance of a decoder's input with its output (Haufe et al. 2014).

Weights would mislead, as they are also large where they cancel noise.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from neurolingua.common.linear.spectra import cross_correlate
from neurolingua.common.statistics import Doubles, standardise, subject_weights
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recordings.channels import with_montage
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal, Floats
from neurolingua.shine.data.batches import SpeechExample

_MAX_LAG = 0.5  # s


@dataclass(frozen=True)
class Patterns:
    """Activation patterns, and where their sensors are.

    Attributes
    ----------
    values : array, shape (n_chans, n_lags)
        Each channel's correlation with the first output. Lag 0 is at ``n_lags // 2``.
    positions : array, shape (n_chans, 3)
        In metres; NaN where unknown.
    types : array of str, shape (n_chans,)
        MNE's channel types; empty where unknown.
    """

    values: Floats
    positions: Doubles
    types: np.ndarray

    @classmethod
    def measure(
        cls, examples: Sequence[SpeechExample], outputs: Sequence[Floats], recording: Recording
    ) -> "Patterns":
        """Average over ``examples``, subjects counting equally; ``recording`` has the sensors."""
        max_lag, n_chans = max(1, round(_MAX_LAG * recording.sfreq)), recording.signal.n_chans
        weights = subject_weights([example.subject for example in examples])
        values = np.zeros((n_chans, 2 * max_lag), np.float32)
        for weight, example, y in zip(weights, examples, outputs, strict=True):
            output = ArraySignal(standardise(y[:1]))
            values += weight * cross_correlate(example.signal, output, max_lag)[0]
        positions = recording.positions
        if recording.channels and (positions is None or np.isnan(positions).all()):
            with suppress(InputError):  # the names are not those of the 10-05 system
                recording = with_montage(recording, "spherical_1005")
        if (positions := recording.positions) is None:
            positions = np.full((n_chans, 3), np.nan)
        return cls(values, positions, np.array(recording.channel_types or [""] * n_chans))
