"""The linear path: a Wiener filter per listener and a generic one, tuned on validation data.

Unlike the ridge baseline, it can use lags of a second on either side, mix a listener's statistics
with everyone's, fit the target's square root, favour a causal response of 0.5 s, shrink weak
components, add the power of rhythms, and take up to 30% of the covariance from the recording that
is decoded. It works up to 20 Hz, on at most 128 principal components.

Validation data sets the strength of each. It cannot tell close candidates apart, so each setting is
a mean of its candidates, weighted by their scores.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import special

from neurolingua.common.linear.baseline import Pairs
from neurolingua.common.linear.memory import remembered
from neurolingua.common.linear.rhythms import Rhythms
from neurolingua.common.linear.ridge import MAX_CHANNELS
from neurolingua.common.linear.spectra import Complexes
from neurolingua.common.linear.threads import one_thread
from neurolingua.common.linear.wiener import Settings, Statistics, Wiener
from neurolingua.common.statistics import Doubles, standardise
from neurolingua.neurodata.io.console import track
from neurolingua.neurodata.io.threads import groups_in_threads
from neurolingua.neurodata.recordings.signals import Floats, Signal
from neurolingua.shine.decoding.cues import sound_cues

# The settings are tuned one at a time, in this order.
_CANDIDATES = {
    "span": (0.0, 1.0),
    "own_share": (0.1, 0.4, 0.7, 1.0),
    "log_penalty": (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0),
    "compression": (0.0, 1.0),
    "causality": (0.0, 1.0),
    "shrinkage": (0.0, 0.5, 1.0),
    "rhythms": (0.0, 0.5, 1.0, 1.5, 2.0),
}
_START = Settings(shrinkage=0.7, phase_seconds=60.0, causality=0.5, rhythms=1.0)
_SCORE_NOISE = 0.2  # of the difference between two settings' scores, on one second of data
_WEAK_AND_STRONG = 0.4, 0.7  # r of a response; adaptation fades out between them
_MAX_SEGMENTS, _MAX_SECONDS = 32, 120  # of validation data, and of each segment


class _Validation(NamedTuple):
    subject: str
    signal: Signal
    covariance: Complexes
    target: Floats
    rhythms: Floats


@dataclass(frozen=True)
class LinearPath:
    """Reconstructs speech features by regression, for known listeners and for new ones.

    Attributes
    ----------
    basis : array, shape (n_chans, n_components)
        The channels or, of more than `MAX_CHANNELS`, that many principal components.
    everyone : Statistics, Settings
        Pooled over all listeners; the generic filter is made from them.
    listeners : mapping of str to Statistics, Settings
    rhythms : Rhythms or None
        What the power of everyone's rhythms adds to the first output.
    """

    basis: Floats
    everyone: tuple[Statistics, Settings]
    listeners: Mapping[str, tuple[Statistics, Settings]]
    rhythms: Rhythms | None
    _filters: dict[str | None, Wiener] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    @one_thread()
    def fit(
        cls,
        train: Mapping[str, Pairs],
        val: Mapping[str, Pairs],
        sfreq: float,
        earlier: Self | None = None,
        settings: Settings | None = None,
    ) -> "LinearPath":
        """Fit (signal, target) pairs by subject, or add them to an ``earlier`` path.

        The ``settings`` are tuned on ``val``, unless they are given.
        """
        own = _measure(train, sfreq)
        if earlier:
            basis, pooled = earlier.basis, earlier.everyone[0]
        else:
            pooled = Statistics.pool(own.values())
            basis = np.eye(pooled.covariance.shape[1], dtype=np.float32)
            if len(basis) > MAX_CHANNELS:
                basis = np.linalg.eigh(pooled.covariance.real.mean(0))[1][:, -MAX_CHANNELS:].copy()
            pooled = pooled.project(basis)
        kept = dict(earlier.listeners) if earlier else {}
        own = {s: Statistics.pool([x.project(basis), *kept.get(s, ())[:1]]) for s, x in own.items()}
        rhythms = earlier.rhythms if earlier else None
        if not rhythms and (settings or _START).rhythms:
            rhythms = Rhythms.measure(train, basis, sfreq)
        if settings is None:
            assert rhythms
            sample, is_alone = _sample(val, basis, rhythms, sfreq), len(own) == 1 and not earlier
            settings = _tune({} if is_alone else own, pooled, basis, sample, sfreq)
        listeners = kept | {subject: (statistics, settings) for subject, statistics in own.items()}
        return cls(basis, earlier.everyone if earlier else (pooled, settings), listeners, rhythms)

    @one_thread()
    def refit(self, more: Mapping[str, Pairs], sfreq: float, generic: bool = True) -> "LinearPath":
        """Add pairs to their listeners' filters and the ``generic`` one. The settings stay."""
        added = {subject: x.project(self.basis) for subject, x in _measure(more, sfreq).items()}
        listeners = {
            subject: (Statistics.pool([own, added[subject]]) if subject in added else own, settings)
            for subject, (own, settings) in self.listeners.items()
        }
        pooled = Statistics.pool([self.everyone[0], *(added.values() if generic else ())])
        rhythms = self.rhythms
        if rhythms and generic:
            rhythms += Rhythms.measure(more, self.basis, sfreq)
        return LinearPath(self.basis, (pooled, self.everyone[1]), listeners, rhythms)

    def predict(self, signal: Signal, subject: str | None) -> Floats:
        """Return ``(n_outputs, n_times)`` for a scaled signal."""
        return self.read_out(signal, subject)[0]

    @one_thread()
    def read_out(self, signal: Signal, subject: str | None) -> tuple[Floats, Floats]:
        """Return the outputs, and the quick rows of `sound_cues` as the signal gives them."""
        name = subject if subject in self.listeners else None
        statistics, settings = self.everyone if name is None else self.listeners[name]
        if name not in self._filters:
            self._filters[name] = Wiener.estimate(statistics, self.everyone[0], settings)
        covariance = statistics.covariance_of(signal, self.basis)
        rows = self._filters[name].apply(signal, covariance, self.basis)
        if self.rhythms and settings.rhythms:
            rows[0] += settings.rhythms * self.rhythms.predict(signal, self.basis)
        return rows[: -len(statistics.cues)], rows[-len(statistics.cues) :]

    def to_dict(self) -> dict[str, Any]:
        """Return tensors and plain values, for a checkpoint."""
        entries = [self.everyone, *self.listeners.values()]
        return {
            "basis": torch.tensor(self.basis),
            "subjects": list(self.listeners),
            "statistics": [statistics.to_dict() for statistics, _ in entries],
            "settings": [settings._asdict() for _, settings in entries],
            "rhythms": self.rhythms and self.rhythms.to_dict(),
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "LinearPath":
        """Undo `to_dict`."""
        everyone, *own = (
            (Statistics.from_dict(statistics), Settings(**settings))
            for statistics, settings in zip(values["statistics"], values["settings"], strict=True)
        )
        listeners = dict(zip(values["subjects"], own, strict=True))
        rhythms = values["rhythms"] and Rhythms.from_dict(values["rhythms"])
        return cls(values["basis"].numpy(), everyone, listeners, rhythms)


def _measure(pairs: Mapping[str, Pairs], sfreq: float) -> dict[str, Statistics]:
    parts = groups_in_threads(lambda _, pair: remembered(_measure_one, *pair, sfreq), pairs)
    return {s: Statistics.pool(next(parts)[1]) for s in track(sorted(pairs), "Linear path")}


def _measure_one(signal: Signal, target: Signal, sfreq: float) -> Statistics:
    values = target.read()
    return Statistics.measure(signal, values, sound_cues(values[0], sfreq)[1:], sfreq)


def _sample(
    val: Mapping[str, Pairs], basis: Floats, rhythms: Rhythms, sfreq: float
) -> list[_Validation]:
    """Take validation segments from the subjects in turn, up to a bound on the cost."""
    turns = itertools.zip_longest(*([(s, *pair) for pair in val[s]] for s in sorted(val)))
    sample = []
    for subject, whole, target in [*filter(None, itertools.chain(*turns))][:_MAX_SEGMENTS]:
        signal = whole.crop(0, min(whole.n_times, round(_MAX_SECONDS * sfreq)))
        values = standardise(target.read(0, signal.n_times)).astype(np.float32)
        measured = remembered(_measure_one, signal, target.crop(0, signal.n_times), sfreq)
        covariance, induced = measured.project(basis).covariance, rhythms.predict(signal, basis)
        sample.append(_Validation(subject, signal, covariance, values, induced))
    return sample


def _tune(
    own: Mapping[str, Statistics],
    pooled: Statistics,
    basis: Floats,
    val: Sequence[_Validation],
    sfreq: float,
) -> Settings:
    """Set each setting to the mean of its candidates, weighted by their validation scores.

    Short validation data cannot tell close candidates apart, and the single best would be luck.
    """

    def correlations(*trials: Settings) -> Doubles:
        """Return ``(n_trials, n_outputs)`` for settings that share their matrices."""
        filters = {
            s: Wiener.join([Wiener.estimate(own.get(s, pooled), pooled, one) for one in trials])
            for s in {segment.subject for segment in val}
        }
        each = []
        for subject, signal, covariance, target, rhythms in val:
            outputs = filters[subject].apply(signal, covariance, basis)
            outputs = outputs.reshape(len(trials), -1, signal.n_times)[:, : len(target)]
            outputs[:, 0] += np.outer([one.rhythms for one in trials], rhythms)
            each.append((standardise(outputs) * target).mean(axis=-1))
        r: Doubles = np.mean(each, axis=0)
        return r

    # A strong response is much of a recording's covariance, so adapting would cancel it.
    # Its scores are also less noisy.
    settings = _START._replace(rhythms=0.0)
    weakness = float(np.interp(correlations(settings)[0, 0], _WEAK_AND_STRONG, [1, 0]))
    settings = settings._replace(
        adaptation=weakness * _START.adaptation, rhythms=weakness * _START.rhythms
    )
    # A setting can suit one sound by luck, however many heard it, so each sound counts once.
    seconds = sum({s.target.tobytes(): s.signal.n_times for s in val}.values()) / sfreq
    sharpness = seconds**0.5 / (_SCORE_NOISE * max(weakness, 0.2))
    for name, candidates in _CANDIDATES.items():
        if name == "own_share" and not own:
            continue
        trials = [settings._replace(**{name: value}) for value in candidates]
        is_in_matrix = name in ("own_share", "log_penalty")
        r = np.vstack([*map(correlations, trials)]) if is_in_matrix else correlations(*trials)
        scores = r[:, 0] + r.mean(axis=1)  # the first target counts most
        width = np.ptp(candidates) / 3
        prior = -((np.subtract(candidates, getattr(settings, name)) / width) ** 2) / 2
        mean = special.softmax(sharpness * scores + prior) @ candidates
        settings = settings._replace(**{name: float(mean)})
    return settings
