"""The predictors of a response function: rows of sound, and the onsets and values of words.

Names that differ only in a final number form one group. Unnamed rows are ``envelope`` and then
``row_1`` to ``row_4``, or more of them the group ``band`` (``mel`` if there are 11 in all). A gap
in a word's value counts as the mean. Columns that only rise are used only on request. With a
competitor, ``mel`` is left out by default, so that the talkers compare. Of over eight groups,
single rows are joined as ``other``. A group is fitted through at most 32 principal components.
"""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurolingua.common.linear.forward import Array, in_context
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.recordings.events import COLUMNS
from neurolingua.neurodata.recordings.recording import Recording, Segment
from neurolingua.neurodata.recordings.signals import Doubles, Floats

logger = logging.getLogger(__name__)

COMPETITOR, _WORDS = "competitor", "word_onset"
_NUMBER = re.compile(r"(?i)[\W_]*\d[\d.]*[ _]*(k?hz)?$")
_MAX_SEPARATE = 5  # more unnamed rows are taken for the envelope and the bands of a spectrogram
_MAX_COMPONENTS = 32  # of a group; the fit's cost grows with their cube
MAX_GROUPS = 8  # by default; the cost of leaving out each grows with their fifth power


@dataclass(frozen=True)
class ResponseSettings:
    """The forward model that every run fits.

    Attributes
    ----------
    tmin : float
        The first lag, in seconds. At a positive lag the signal follows the stimulus.
    tmax : float
        The last lag, in seconds.
    predictors : list of str or None
        The groups to use, such as [envelope, word_onset, surprisal]; by default, all.
    """

    tmin: float = -0.1
    tmax: float = 0.5
    predictors: list[str] | None = None

    def __post_init__(self) -> None:
        if not -5 <= self.tmin < self.tmax <= 5:
            raise InputError(
                "responses.tmin and tmax must be in order, and from -5 to 5 seconds; "
                f"got {self.tmin:g} and {self.tmax:g}."
            )


def name_features(recording: Recording) -> dict[str, str]:
    """Return the name and the group of each row of the stimulus."""
    n_rows = recording.stimulus.n_chans if recording.stimulus else 0
    if n_rows and recording.feature_names:
        return _grouped(recording.feature_names)
    if n_rows > _MAX_SEPARATE:
        bands = "mel" if n_rows == 11 else "band"
        return _grouped(["envelope", *(f"{bands}_{row}" for row in range(1, n_rows))])
    return {(name := f"row_{row}" if row else "envelope"): name for row in range(n_rows)}


def choose_predictors(recordings: Sequence[Recording], wanted: Sequence[str] | None) -> pd.Series:
    """Return the group of each predictor that all ``recordings`` have, by its name."""
    has_competitor = any(recording.competitor for recording in recordings)
    offers = [_offered(recording, has_competitor) for recording in recordings]
    shared = {k: v for k, v in offers[0].items() if all(k in offer for offer in offers)}
    groups = pd.Series(shared, dtype=object)
    if wanted is None:
        if partial := sorted({group for offer in offers for group in offer.values()} - {*groups}):
            logger.info("No response is fitted to %s: some recordings lack it.", name_some(partial))
        # A column that only rises is a clock or a counter. Two talkers are compared like for like.
        words = [_words(recording) for recording in recordings]
        for name in (name for name in shared if all(name in own for own in words)):
            if all(own[name].dropna().is_monotonic_increasing for own in words):
                del groups[name]
        groups = groups[groups != "mel"] if has_competitor else groups
        if groups.nunique() > MAX_GROUPS:
            apart = groups.isin([groups.iloc[0], COMPETITOR, _WORDS])
            return groups.where(apart | groups.duplicated(keep=False), "other")
        return groups
    if missing := [name for name in wanted if name not in groups.values]:
        raise InputError(
            f"responses.predictors names {name_some(missing)}, but all recordings have only: "
            f"{', '.join(groups.unique())}."
        )
    return groups[groups.isin(wanted)]


@dataclass(frozen=True)
class Predictors:
    """Reads predictors in the scale of the training data.

    Attributes
    ----------
    names, groups : list of str
    centres : array, shape (n_predictors,)
    scales : array, shape (n_predictors,)
        Standard deviations over time or, for the values of words, over words. Onsets stay 1.
    basis : array, shape (n_components, n_predictors)
        What is fitted: each predictor itself or, of a very large group, its principal components.
    """

    names: list[str]
    groups: list[str]
    centres: Doubles
    scales: Doubles
    basis: Doubles

    @classmethod
    def measure(cls, groups: pd.Series, segments: Sequence[Segment]) -> "Predictors":
        """Measure the predictors from `choose_predictors` on training data; drop constant ones."""
        names, size = [*groups.index], len(groups)
        raw = cls(names, [*groups], np.zeros(size), np.ones(size), np.eye(size))
        counts, sums, products = np.zeros(size), np.zeros(size), np.zeros((size, size))
        for segment in segments:
            values = raw._read(segment.recording, segment.start, segment.stop).astype(float)
            counts, values = counts + np.isfinite(values).sum(axis=1), np.nan_to_num(values)
            sums, products = sums + values.sum(axis=1), products + values @ values.T
        means, moments = sums / counts.clip(1), products / counts.clip(1)
        covariance, is_onset = moments - np.outer(means, means), groups.index == _WORDS
        is_onset &= _WORDS not in name_features(segments[0].recording)
        centres = np.where(is_onset, 0, means)
        variances = np.where(is_onset, moments.diagonal(), covariance.diagonal())
        kept = np.flatnonzero(variances > 1e-10 * moments.diagonal())
        scales, groups, basis = np.sqrt(variances[kept]), groups.iloc[kept], []
        correlation = covariance[np.ix_(kept, kept)] / np.outer(scales, scales)
        for group in groups.unique():
            if len(own := np.eye(len(kept))[groups == group]) > _MAX_COMPONENTS:
                own = np.linalg.eigh(own @ correlation @ own.T)[1][:, -_MAX_COMPONENTS:].T @ own
            basis += [*own]
        return cls([*groups.index], [*groups], centres[kept], scales, np.array(basis))

    def are_in(self, recording: Recording) -> bool:
        """Return whether ``recording`` has all of them."""
        return {*self.names} <= _offered(recording, True).keys()

    def read(self, segment: Segment, span: slice, lags: range) -> Floats:
        """Return the components on which a ``span`` of the segment depends; see `in_context`."""
        start, stop = segment.start + span.start, segment.start + span.stop
        first = min(max(start - lags[-1], 0), start)
        last = max(min(stop - lags[0], segment.recording.signal.n_times), stop)
        values = (self._read(segment.recording, first, last).T - self.centres) / self.scales
        components = (self.basis @ np.nan_to_num(values.T)).astype(np.float32)
        return in_context(components, slice(start - first, stop - first), lags)

    def _read(self, recording: Recording, start: int, stop: int) -> Floats:
        """Return ``(n_predictors, stop - start)``, with NaN between words and for no competitor."""
        rows: dict[str, Array] = {COMPETITOR: np.full(stop - start, np.nan)}
        if wanted := {*self.names} - {COMPETITOR, *name_features(recording)}:
            words = _words(recording).assign(**{_WORDS: 1.0})
            samples = np.rint(words["onset"].to_numpy() * recording.sfreq).astype(int) - start
            is_inside = (samples >= 0) & (samples < stop - start)
            for name in wanted:
                rows[name] = np.full(stop - start, np.nan)
                rows[name][samples[is_inside]] = words[name].to_numpy(float)[is_inside]
        if recording.competitor:
            rows[COMPETITOR] = recording.competitor.read(start, stop)[0]
        if recording.stimulus:
            rows |= zip(name_features(recording), recording.stimulus.read(start, stop), strict=True)
        values = np.array([rows[name] for name in self.names], np.float32).reshape(-1, stop - start)
        return np.where(np.isinf(values), np.nan, values)  # as the surprisal of an unknown word


def _offered(recording: Recording, has_competitor: bool) -> dict[str, str]:
    offered = name_features(recording) | ({COMPETITOR: COMPETITOR} if has_competitor else {})
    if len(words := _words(recording)):
        taken = {*COLUMNS, *offered, COMPETITOR}
        values = [name for name in words.select_dtypes(["number", "bool"]) if name not in taken]
        offered |= _grouped([_WORDS, *map(str, values)])
    return offered


def _words(recording: Recording) -> pd.DataFrame:
    if (events := recording.events).empty:
        return events
    words = events[(events["kind"] == "word") & (events["text"] != "")]
    return words.drop(columns=_WORDS, errors="ignore").rename(columns=str)


def _grouped(names: Sequence[str]) -> dict[str, str]:
    """Group names that differ only in a final number, as ``band_1`` and ``band_2`` do."""
    stems = {name: _NUMBER.sub("", name) or "band" for name in names}
    sizes = Counter(stems.values())
    return {name: stem if sizes[stem] > 1 else name for name, stem in stems.items()}
