"""Fitting a story model. Cross-validation within the training data makes every choice.

Each voxel averages over all combinations of six penalties per band, weighted by their held-out
error. A text encoder is read at a third, two thirds or all of its depth, or at all three. In fMRI,
changes slower than 128 s are removed from training, since vectors in context change slowly and
would carry the scanner's drift into a test span. The test signal is not filtered.

Voxels are fitted in blocks of about 270 MB, so a subject's signal need not fit in memory. The
voxels of a block give each other their prior over the penalties.
"""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from neurolingua.benji.stories import borrowing
from neurolingua.benji.stories.borrowing import MIXINGS, Sources, principal_courses
from neurolingua.benji.stories.datamodule import StoryDataModule
from neurolingua.benji.stories.features import Features
from neurolingua.benji.stories.model import (
    MAX_SAMPLE,
    Listener,
    StoryModel,
    innovations,
    read_rows,
    row_times,
    sampled,
    traits,
)
from neurolingua.common.linear.banded import BandedRidge, Fold, contiguous_folds
from neurolingua.neurodata.io.console import track
from neurolingua.neurodata.recordings.recording import Segment
from neurolingua.neurodata.recordings.signals import check_not_flat
from neurolingua.neurodata.recordings.windows import grouped

logger = logging.getLogger(__name__)

_N_CANDIDATES = 250  # of the commonest words, which decode ranks by default
_MAX_WORDS = 20_000  # of training, from which the vectors' axes are found
_FMRI_DIMS, _SENSOR_DIMS = (256, 768), 50  # of meaning; in fMRI they grow with the data
_N_COMPONENTS, _N_SHARED = 24, 6  # time courses of each subject, and of what they have in common
_N_NOISE_AXES, _N_PATTERNS = 64, 8
_BLOCK_VALUES = 2**26  # of a subject's fMRI, that are fitted at a time
DRIFT_PERIOD = 128.0  # s; slower changes are left out of a fit to fMRI
_SENSOR_CARRY = 0.5  # of `innovations`, in a fit to EEG or MEG
# How fully matching whitens. fMRI's predictions err along the noise's patterns too.
_WHITENING = {True: 0.5, False: 0.95}


class _Subject:
    """One subject's training rows.

    A sample of voxels, kept in memory, serves for choices. All of them are read in `blocks`.
    """

    def __init__(self, pieces: Sequence[Segment], data: StoryDataModule) -> None:
        self.pieces, self.data, self.name = pieces, data, pieces[0].subject
        self.layout = data.layouts[self.name]
        self.rows = [(data.stories[piece.recording], row_times(piece)) for piece in pieces]
        self.key = [(story, times.tobytes()) for story, times in self.rows]
        self.scale = torch.empty(self.layout.n_chans)  # reading fills it

    def without_drift(self, rows: Tensor) -> Tensor:
        """Filter signal or design, in place if it is fMRI.

        Vectors in context change slowly, and would carry training's drift on into a test span.
        """
        if not self.layout.is_fmri:
            return innovations(rows, _SENSOR_CARRY)
        runs = [*dict.fromkeys(piece.recording for piece in self.pieces)]
        times = np.concatenate([1e6 * runs.index(p.recording) + row_times(p) for p in self.pieces])
        cuts = 1 + np.flatnonzero(abs(np.diff(times)) > self.data.gap)
        for part, own in zip(rows.tensor_split([*cuts]), np.split(times, cuts), strict=True):
            length = np.ptp(own) + 1e-6
            orders = np.arange(1 + 2 * length // DRIFT_PERIOD)
            cosines = np.cos(np.outer(own - own[0], np.pi * orders / length))
            basis = torch.tensor(np.linalg.qr(cosines).Q, dtype=rows.dtype)
            part.addmm_(basis, basis.T @ part, alpha=-1)
        return rows

    def read(self, channels: range) -> Tensor:
        """Return the signal of ``channels``, standardised and ready to fit."""
        signal = torch.cat([read_rows(piece, channels) for piece in self.pieces])
        signal -= signal.mean(dim=0)
        peak = torch.maximum(signal.amax(dim=0), -signal.amin(dim=0)).clamp(min=1e-30)
        parts = signal.div_(peak).split(64)  # squares of tesla would underflow
        power = torch.stack([part.square().sum(dim=0) for part in parts]).sum(dim=0)
        spread = (power / (len(signal) - 1)).sqrt().clamp(min=1e-6)
        self.scale[channels] = torch.where(peak > 1e-30, peak * spread, torch.inf)
        return self.without_drift(signal.div_(spread))

    @property
    def blocks(self) -> list[range]:
        """Equal stretches of voxels that fit in memory. Sensors are fitted together."""
        n_chans, n_rows = self.layout.n_chans, sum(len(times) for _, times in self.rows)
        width = max(MAX_SAMPLE, _BLOCK_VALUES // n_rows) if self.layout.is_fmri else n_chans
        edges = np.linspace(0, n_chans, 1 + math.ceil(n_chans / width), dtype=int)
        return [*itertools.starmap(range, itertools.pairwise(edges))]

    @cached_property
    def sample(self) -> Tensor:
        # A step that divides a side of an unmasked image would stay in its first slice.
        steps = itertools.count(sampled(n_chans := self.layout.n_chans).step)
        sample = self.read(range(0, n_chans, next(n for n in steps if math.gcd(n, n_chans) == 1)))
        check_not_flat(self.pieces[0].recording.name, [sample.numpy()])
        return sample

    @cached_property
    def courses(self) -> Tensor:
        return principal_courses(self.sample, _N_COMPONENTS, power=0.5)

    @cached_property
    def folds(self) -> list[Fold]:
        """Stretches of story, so that its repeats are validated together."""
        places = [1e6 * self.data.stimuli[p.recording] + self.data.places(p) for p in self.pieces]
        order = torch.from_numpy(np.concatenate(places).argsort(kind="stable"))
        heard = Counter(map(self.data.stimuli.get, {piece.recording for piece in self.pieces}))
        gap = self.data.gap * len(order) / sum(piece.duration for piece in self.pieces)
        gap = min(round(gap * max(heard.values())), len(order) // 20)
        return [(order[train], order[val]) for train, val in contiguous_folds(len(order), gap)]

    def meet(self, group: Sequence["_Subject"]) -> None:
        """Find whose channels are ``alike``, and the time courses ``shared`` by the others."""
        pairs = ((borrowing.alignment(self.rows, o.rows), o) for o in group if o is not self)
        aligned = [(m, other) for m, other in pairs if m.nnz]
        self.alike = [(m, o) for m, o in aligned if borrowing.correspond(self.layout, o.layout)]
        courses = [torch.from_numpy(m @ other.courses.numpy()) for m, other in aligned]
        none = self.sample[:, :0]
        self.shared = principal_courses(torch.cat(courses, 1), _N_SHARED) if courses else none

    def sources(self, read: Callable[["_Subject"], Tensor], needs_mean: bool = True) -> Sources:
        own, alike, shared = read(self), self.alike * needs_mean, self.shared
        mean = borrowing.average(own, ((m, read(o)) for m, o in alike)) if alike else own
        if self.layout.is_fmri or own.shape[1] < self.layout.n_chans:
            return Sources(own, mean, shared)
        # Sensors share their noise, so a response stands out in some mixtures and not in others.
        axes = torch.linalg.eigh(own.T @ own).eigenvectors
        return Sources(turned := own @ axes, mean @ axes if alike else turned, shared, axes)


class _Design:
    """The standardised columns at a subject's rows, with their decompositions."""

    def __init__(self, features: Features, subject: _Subject, like: Tensor) -> None:
        vectors = subject.data.vectors_of
        columns = torch.cat([features.design(s, vectors(s), times) for s, times in subject.rows])
        self.folds, self.dtype = subject.folds, like.dtype
        self.mean = columns.mean(dim=0)
        self.columns = subject.without_drift(columns - self.mean)
        self.scale, n_meaning = self.columns.std(dim=0), features.widths[0]
        self.scale[:n_meaning] = 1  # their sizes are the prior: strong axes matter more
        self.scale[self.scale < 1e-5] = torch.inf
        sizes = [band.norm() for band in (self.columns / self.scale).split(features.widths, dim=1)]
        for band, size in zip(self.scale.split(features.widths), sizes, strict=True):
            band *= (size / len(columns) ** 0.5).clamp(min=1e-6)  # so that one penalty can suit all
        self.bands = (self.columns / self.scale).to(like.device).split(features.widths, dim=1)

    @cached_property
    def full(self) -> BandedRidge:
        return BandedRidge(self.bands[0], self.bands[1:], self.folds, self.dtype)

    @cached_property
    def plain(self) -> BandedRidge:
        return BandedRidge(self.bands[1], self.bands[2:], self.folds, self.dtype)

    @cached_property
    def unbanded(self) -> BandedRidge:
        return BandedRidge(torch.cat(self.bands, dim=1), [], self.folds, self.dtype)

    def weights(self, ridge: BandedRidge, targets: Tensor) -> Tensor:
        """Fit ``ridge``, and return the weights of the last columns, as they were given."""
        fitted = ridge.fit(targets)
        weights = torch.cat([fitted.basis @ fitted.wide, fitted.narrow]).cpu()
        return weights.div_(self.scale[-len(weights) :, None])


def _designs(features: Features, group: Sequence[_Subject], like: Tensor) -> Iterator[_Design]:
    """Yield each subject's design. Neighbours who heard the same share theirs."""
    for _, (first, *others) in itertools.groupby(group, lambda subject: subject.key):
        yield from itertools.repeat(_Design(features, first, like), 1 + len(others))


def fit_model(data: StoryDataModule, like: Tensor) -> StoryModel:
    """Fit each subject, on the device of ``like``. Penalties are compared in its dtype."""
    group, is_fmri = _subjects(data), data.waves.is_fmri
    vectors, words = _training_words(data, group, like.device)
    n_rows = max(len(subject.sample) for subject in group)
    n_dims = int(np.clip(n_rows // 8, *_FMRI_DIMS)) if is_fmri else _SENSOR_DIMS
    audio = {story.audio[1].shape[1] if story.audio else 0 for story in data.stories.values()}
    if len(audio) > 1:
        logger.warning("The recordings' stimuli are missing or unlike, so the audio is not used.")
    n_audio = audio.pop() if len(audio) == 1 else 0

    for subject in group:
        subject.meet(group)
    samples, trials = [subject.sources(lambda s: s.sample) for subject in group], []
    for blocks in _choices_of_layers(data):
        features = Features.fit(data.waves, vectors, blocks, n_dims, n_audio)
        designs = _designs(features, group, like)
        scores = [own.validate(next(designs).full) for own in samples]
        trials.append((torch.stack(scores), features))
    table, features = max(trials, key=lambda trial: float(trial[0].mean(dim=0).max()))

    listeners, designs = {}, _designs(features, group, like)
    for subject, own in zip(track(group, "Fitting"), table, strict=True):
        # One subject's scores are noisy, so the group's count as well.
        is_absent = torch.tensor([False, not subject.alike, not subject.shared.numel()])
        score = 0.25 * own + table.mean(dim=0)
        score[MIXINGS[:, is_absent].any(dim=1)] = -torch.inf
        mixing = tuple(round(share, 1) for share in MIXINGS[score.argmax()].tolist())
        reads = (partial(_Subject.read, channels=block) for block in subject.blocks)
        sources = (subject.sources(read, needs_mean=mixing[1] > 0) for read in reads)
        listeners[subject.name] = _fit_listener(subject, next(designs), sources, mixing)
    spoken = {word for story in data.stories.values() for word in story.words}
    lexicons = [own.excerpt(filter(None, map(own.spell, spoken))) for own in data.lexicons]
    common = [word for word, _ in words.most_common(data.max_words or _N_CANDIDATES)]
    return StoryModel(lexicons, features, listeners, data.preprocessing, common, data.simulated)


def fit_ridges(features: Features, data: StoryDataModule, like: Tensor) -> dict[str, Tensor]:
    """Return each subject's weights under plain ridge: one penalty per voxel, and no borrowing."""

    def fit(subject: _Subject, design: _Design) -> Tensor:
        signals = map(subject.read, subject.blocks)
        return torch.hstack([design.weights(design.unbanded, x).bfloat16() for x in signals])

    designs = _designs(features, group := _subjects(data), like)
    return {subject.name: fit(subject, next(designs)) for subject in track(group, "Ridge")}


def _subjects(data: StoryDataModule) -> list[_Subject]:
    return [_Subject(own, data) for own in grouped(data.split.train, lambda s: s.subject).values()]


def _training_words(
    data: StoryDataModule, group: Sequence[_Subject], device: torch.device
) -> tuple[list[Tensor], Counter[str]]:
    """Return the blocks of vectors of the words in training, and how often each word occurs."""
    heard: dict[tuple[str, ...], Tensor] = {}
    stories = {story.words: story for subject in group for story, _ in subject.rows}
    for story, times in (row for subject in group for row in subject.rows):
        is_inside = torch.from_numpy((times[0] <= story.onsets) & (story.onsets <= times[-1]))
        heard[story.words] = heard.get(story.words, False) | is_inside
    counts = Counter(words[at].lower() for words in heard for at in heard[words].nonzero())
    step = 1 + counts.total() // _MAX_WORDS
    by_story = [[x[heard[w]][::step] for x in data.vectors_of(stories[w], device)] for w in heard]
    return [torch.cat(blocks) for blocks in zip(*by_story, strict=True)], counts


def _choices_of_layers(data: StoryDataModule) -> list[tuple[int, ...]]:
    """Return the blocks to try: every encoder's first, second, ... layer, or all side by side."""
    sizes = np.array([len(own.layers) or 1 for own in data.lexicons])
    single = [sizes.cumsum() - sizes + np.minimum(at, sizes - 1) for at in range(sizes.max())]
    return [*dict.fromkeys(tuple(blocks.tolist()) for blocks in (np.arange(sizes.sum()), *single))]


class _Noise:
    """The strongest patterns of residuals, which are added a block of channels at a time."""

    def __init__(self, is_fmri: bool, n_rows: int) -> None:
        self.is_fmri, self.strength = is_fmri, _WHITENING[is_fmri]
        self.courses, self.axes = torch.empty(n_rows, 0), torch.empty(0, 0)
        self.total = self.carried = 0.0  # variance, and that weighted by its block's carry

    def add(self, residuals: Tensor) -> None:
        carry, flat = _SENSOR_CARRY, residuals.ravel()
        if self.is_fmri:
            lagged = flat[residuals.shape[1] :] @ flat[: -residuals.shape[1]]
            carry = self.strength * max(float(lagged / (flat @ flat).clamp(min=1e-20)), 0)
            residuals = innovations(residuals, carry)
        variance = float(residuals.var()) * residuals.shape[1]
        self.total, self.carried = self.total + variance, self.carried + carry * variance
        joined, n_earlier = torch.hstack([self.courses, residuals]), self.courses.shape[1]
        courses, sizes, axes = torch.svd_lowrank(joined, min(_N_NOISE_AXES, *joined.shape))
        self.courses = courses * sizes
        self.axes = torch.cat([self.axes @ axes[:n_earlier], axes[n_earlier:]])

    def whitening(self) -> tuple[float, Tensor, Tensor, float]:
        """Return the carry, axes, gains and level of a `Listener`."""
        variances, (n_chans, n_axes) = self.courses.square().mean(dim=0), self.axes.shape
        usual, left = self.total / n_chans, max(self.total - float(variances.sum()), 0)
        rest = left / (n_chans - n_axes) if n_chans > n_axes else usual  # of the weaker patterns
        floor = (1 - self.strength) * usual
        level, damped = self.strength * rest + floor, self.strength * variances + floor
        return self.carried / self.total, self.axes, torch.sqrt(level / damped), level**0.5


def _fit_listener(
    subject: _Subject, design: _Design, blocks: Iterable[Sources], mixing: tuple[float, ...]
) -> Listener:
    noise, fitted = _Noise(subject.layout.is_fmri, len(design.columns)), []
    for sources in blocks:
        targets = sources.mix(mixing)
        weights, plain = design.weights(design.full, targets), design.weights(design.plain, targets)
        residuals = torch.addmm(sources.own, design.columns, weights, alpha=-1, out=targets)
        if sources.axes is not None:
            weights, plain, residuals = (x @ sources.axes.T for x in (weights, plain, residuals))
        noise.add(residuals)
        fitted.append((weights.bfloat16(), plain))
    weights, plain = map(torch.hstack, zip(*fitted, strict=True))
    whitening, few = noise.whitening(), sampled(subject.layout.n_chans)
    rows = torch.cat([read_rows(piece, few) for piece in subject.pieces]) / subject.scale[few]
    first, second = rows.tensor_split(2)
    n_patterns = min(_N_PATTERNS, 1 + rows.shape[1] // 4)
    patterns = torch.svd_lowrank(torch.nn.functional.normalize(first, dim=0), n_patterns)[2]
    usual = *whitening, patterns, traits(second, patterns)
    return Listener(subject.layout, subject.scale, design.mean, weights, plain, mixing, *usual)
