"""SHINE's nulls: the real reconstructions, scored against sound that was not being played.

A decoder can tell where in a trial it is from the trial's edges, or from a response that follows
every trigger, and stimuli are often alike there. So a reconstruction must fit its own stimulus
better than other stimuli at the same position, and better than its own at other times.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, signal

from neurolingua.common.evaluation.evidence import Null
from neurolingua.common.statistics import N_DRAWS, Doubles, standardise
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.splitting.stimuli import number_talkers
from neurolingua.shine.data.targets import Kind, read_target
from neurolingua.shine.evaluation.measures import Measure
from neurolingua.shine.evaluation.predictions import PredictedTrial

Indices = NDArray[np.int64]

_N_DECOYS = 8
# With few test stimuli, each is cut into blocks that take their decoys independently.
_N_BLOCKS, _MIN_BLOCK = 24, 1.0  # in all; s
_TAILS = (0.5, 1.0, 3.0)  # s at the end of a trial that may be timed from that end
_SETTING = ("subject", "session", "condition")  # decoys share these, as far as any do
_AUDIBLE = 0.05  # of an envelope's range

POSITION = "the position in a trial, and any response that is the same in every trial"
RHYTHM = "a regular rhythm in the stimulus"
SLOW_CHANGES = "slow changes in the signal and the stimulus"


class Decoy(NamedTuple):
    """A recording whose stimulus stands in for another: its sample for each of the other's."""

    recording: Recording
    samples: Indices


class Nulls:
    """Chooses the decoys of the test ``trials``, from the ``design``: all recordings, in order.

    With ``in_pairs``, a decoy stands in for both talkers, so it must have two.
    """

    def __init__(
        self,
        trials: Sequence[PredictedTrial],
        design: Sequence[Recording],
        kinds: Sequence[Kind],
        in_pairs: bool = False,
    ) -> None:
        self.trials, self.design, self.sfreq = trials, design, design[0].sfreq
        self._target = lru_cache(3 * _N_DECOYS)(lambda r: read_target(r.whole(), kinds))
        self._stimuli, self._ignored = np.array(number_talkers([r.whole() for r in design]))
        self._in_pairs = in_pairs
        self.choosers = {
            POSITION: self._alike_in_length,
            "the time in the session": self._alike_in_time,
            RHYTHM: self._alike_in_rhythm,
        }
        # Listeners of one stimulus are not independent evidence, so they share their draws.
        keys = [(trial.fold, self._stimuli[trial.place]) for trial in trials]
        self.groups: Indices = np.unique(keys, axis=0, return_inverse=True)[1].ravel()

    def __call__(self, measure: Measure, rows: slice) -> list[Null]:
        """Return the nulls of one score of the target ``rows``."""
        shifted = self._shifted(measure, rows)
        swapped = (self._swapped(*each, measure, rows, shifted) for each in self.choosers.items())
        return [*filter(None, swapped), shifted]

    def _shifted(self, measure: Measure, rows: slice) -> Null:
        """Turn each target circularly. A valid p-value needs all shifts, the shortest too."""
        orders = np.tile(np.arange(1, 1 + N_DRAWS), (self.groups.max() + 1, 1))
        orders = np.random.default_rng(0).permuted(orders, axis=1)
        draws, means = np.empty((len(self.trials), N_DRAWS)), np.empty((len(self.trials), 2))
        for at, (trial, group) in enumerate(zip(self.trials, self.groups, strict=True)):
            outputs, target = map(measure.prepare, (trial.outputs[:, rows], trial.target[rows]))
            n_times, sums = target.shape[1], (outputs.mean(axis=(1, 2)), target.mean())
            spectrum = (fft.rfft(outputs[0]) * fft.rfft(target).conj()).mean(axis=0)
            shifts = np.rint(orders[group] * n_times / (1 + N_DRAWS)).astype(int) % n_times
            products = fft.irfft(spectrum, n_times)[shifts] / n_times
            draws[at] = measure.finish(products, sums[0][0], sums[1])
            means[at] = measure.finish(sums[0] * sums[1], *sums)
        return Null(SLOW_CHANGES, draws, *means.T)

    def _swapped(
        self,
        nuisance: str,
        choose: Callable[[PredictedTrial], list[Decoy]],
        measure: Measure,
        rows: slice,
        otherwise: Null,
    ) -> Null | None:
        """Let each block of a stimulus be the real one or any decoy's, with equal chances."""
        draws, means = otherwise.draws.copy(), np.c_[otherwise.model, otherwise.ridge]
        rng, is_tested = np.random.default_rng(0), False
        for group in range(n_groups := self.groups.max() + 1):
            members = np.flatnonzero(self.groups == group).tolist()
            trials = [self.trials[at] for at in members]
            longest = max(trials, key=lambda t: (self.design[t.place].duration, t.stop - t.start))
            if not (decoys := choose(longest)):
                continue
            first, last = min(t.start for t in trials), max(t.stop for t in trials)
            n_blocks = min(
                math.ceil(_N_BLOCKS / n_groups), (last - first) / _MIN_BLOCK / self.sfreq
            )
            edges = np.linspace(first, last, 1 + max(1, int(n_blocks))).astype(int)
            chosen = rng.integers(1 + len(decoys), size=(N_DRAWS, len(edges) - 1))
            prepared: dict[tuple[int, int], Doubles] = {}
            for at, trial in zip(members, trials, strict=True):
                if (span := (trial.start, trial.stop)) not in prepared:
                    wrong = [self._target(r)[rows, samples[slice(*span)]] for r, samples in decoys]
                    prepared = {span: measure.prepare(np.stack(wrong))}
                own = measure.prepare(trial.target[None, rows]), prepared[span]
                outputs = measure.prepare(trial.outputs[:, rows])
                cuts = edges.clip(*span) - trial.start
                draws[at], means[at] = _score_blocks(measure, outputs, own, cuts, chosen)
            is_tested = True
        return Null(nuisance, draws, *means.T) if is_tested else None

    def _others(self, trial: PredictedTrial, distances: Doubles) -> list[Recording]:
        """Return recordings of the nearest other stimuli, those of a like setting first."""
        own = self.design[trial.place]
        is_foreign = [
            [getattr(r, name) != getattr(own, name) for name in _SETTING] for r in self.design
        ]
        order = np.lexsort((distances, np.sum(is_foreign, axis=1)))
        attended, ignored = self._stimuli[trial.place], self._ignored[trial.place]
        is_unheard = (self._stimuli != attended) & (self._stimuli != ignored)
        if self._in_pairs:
            is_unheard &= (self._ignored != attended) & (self._ignored >= 0)
        order = order[is_unheard[order]]
        firsts = np.sort(np.unique(self._stimuli[order], return_index=True)[1])
        return [self.design[at] for at in order[firsts][:_N_DECOYS]]

    def _alike_in_length(self, trial: PredictedTrial) -> list[Decoy]:
        lengths = np.log([recording.duration for recording in self.design])
        return self._aligned(trial, self._others(trial, np.abs(lengths - lengths[trial.place])))

    def _alike_in_time(self, trial: PredictedTrial) -> list[Decoy]:
        """Take the stimuli before the trial or, if they are more like its own, those after it."""
        if self._stimuli.max() <= _N_DECOYS:  # all are among the decoys that are alike in length
            return []
        steps = np.arange(n := len(self.design), dtype=float) - trial.place
        sides = (self._others(trial, np.where(way > 0, way, n - way)) for way in (-steps, steps))
        own = standardise(self._target(self.design[trial.place])[0])
        choices = (self._aligned(trial, others[: _N_DECOYS // 2]) for others in sides)
        return max(filter(None, choices), key=lambda d: self._mean_of(d) @ own, default=[])

    def _mean_of(self, decoys: Sequence[Decoy]) -> Doubles:
        series = np.stack([self._target(recording)[0, samples] for recording, samples in decoys])
        return standardise(series).mean(axis=0)

    def _aligned(self, trial: PredictedTrial, others: Sequence[Recording]) -> list[Decoy]:
        """Fit other stimuli to the trial's length, in the way that makes them most alike."""
        own = self._edges(self.design[trial.place])
        ways = zip(*(_alignments(own, self._edges(r), self.sfreq) for r in others), strict=True)
        choices = (list(map(Decoy, others, samples)) for samples in ways)
        return max(choices, key=lambda decoys: self._mean_of(decoys).var().round(9), default=[])

    def _alike_in_rhythm(self, trial: PredictedTrial) -> list[Decoy]:
        """For a span of a stimulus, take the spans at the lags at which the rest repeats itself."""
        recording = self.design[trial.place]
        if 2 * (trial.stop - trial.start) > recording.signal.n_times:
            return []
        rest = standardise(self._target(recording)[0])
        rest[trial.start : trial.stop], n_times = 0, len(rest)
        likeness = signal.correlate(rest, rest, method="fft")
        lags = signal.find_peaks(likeness)[0] - (n_times - 1)
        fits = (lags >= -trial.start) & (lags <= n_times - trial.stop)
        lags = lags[fits & (np.abs(lags) >= _MIN_BLOCK * self.sfreq)]
        best = lags[np.argsort(-likeness[lags + n_times - 1].round(6), kind="stable")[:_N_DECOYS]]
        # The silence before and after the sound stays in place, as its triggers do.
        samples, (first, last) = np.arange(n_times), self._edges(recording)[1:3]
        is_moved = (samples >= first) & (samples <= last)
        return [Decoy(recording, (samples + lag * is_moved) % n_times) for lag in best]

    def _edges(self, recording: Recording) -> tuple[int, int, int, int]:
        """Return four samples: the first, the first and the last of its sound, and the end."""
        envelope = self._target(recording)[0]
        (loud,) = np.nonzero(envelope >= envelope.min() + _AUDIBLE * np.ptp(envelope))
        return 0, int(loud[0]), int(loud[-1]), len(envelope)


def _alignments(own: Sequence[int], other: Sequence[int], sfreq: float) -> Iterator[Indices]:
    """Yield ways to read one stimulus in place of another, given the edges of both.

    It is timed from its start, with some of its end timed from that end; or stretched as a whole;
    or stretched so that its sound starts and stops when the other's does.
    """
    samples, n_times, n_other = np.arange(own[-1]), own[-1], other[-1]
    for tail in (*np.multiply(_TAILS, sfreq), 0, n_times / 2, n_times):
        yield np.where(samples < n_times - tail, samples, samples + n_other - n_times) % n_other
    yield samples * n_other // n_times
    yield np.interp(samples, own, other).astype(int) % n_other


def _score_blocks(
    measure: Measure, outputs: Doubles, targets: Sequence[Doubles], cuts: Indices, chosen: Indices
) -> tuple[Doubles, Doubles]:
    """Return the model's score of each mixture of targets, and both decoders' mean over decoys.

    Parameters
    ----------
    measure : Measure
    outputs : array, shape (2, n_rows, n_times)
        The model's and ridge's, prepared.
    targets : sequence of array, shape (n, n_rows, n_times)
        The real target, and then the decoys.
    cuts : array, shape (n_blocks + 1,)
    chosen : array, shape (n_draws, n_blocks)
        The target that each draw takes in each block.
    """
    options, size = np.concatenate(targets), outputs[0].size
    blocks = [slice(a, b) for a, b in itertools.pairwise(cuts)]
    products = np.array(
        [np.einsum("drt,ort->od", outputs[..., b], options[..., b]) for b in blocks]
    )
    sums = np.array([options[..., block].sum(axis=(1, 2)) for block in blocks])
    means, picked = outputs.mean(axis=(1, 2)), (np.arange(len(blocks)), chosen)
    draws = measure.finish(
        products[..., 0][picked].sum(1) / size, means[0], sums[picked].sum(1) / size
    )
    whole = measure.finish(products.sum(0) / size, means, sums.sum(0)[:, None] / size)
    return draws, whole[1:].mean(axis=0)
