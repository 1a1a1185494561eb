"""Applying a story model: ranking passages or words by their predicted signal, and generating.

Passages match by their cosine, after the noise is partly whitened. A passage in a ``.txt`` file has
its words 0.35 s apart. Confidence is 0 if the recording has another repetition time, or is unlike
training's in smoothness or spatial patterns. That check needs a minute of signal.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from neurolingua.benji.data.layouts import FMRI
from neurolingua.benji.data.lexicon import read_words
from neurolingua.benji.data.trials import word_events
from neurolingua.benji.decoding import inputs, responses
from neurolingua.benji.decoding.decoder import MAX_ROWS, Table, default_threshold
from neurolingua.benji.stories.features import Story, read_in_context
from neurolingua.benji.stories.model import (
    Listener,
    StoryModel,
    innovations,
    read_rows,
    row_times,
    samples_per_row,
)
from neurolingua.common.decoding.decoder import check_device, name_decoder
from neurolingua.common.decoding.input_spec import InputSpec
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata import InputError, Recording, make_events, read_events
from neurolingua.neurodata.errors import name_some
from neurolingua.neurodata.formats.confounds import with_confounds
from neurolingua.neurodata.formats.opening import Source
from neurolingua.neurodata.recordings.signals import check_not_flat

logger = logging.getLogger(__name__)

Transcript = str | Path | pd.DataFrame

_PACE = 0.35  # s per word, of a passage without times
_N_SHIFTS = 8
_MAX_SECONDS = 4 * 3600  # of a transcript


@dataclass(frozen=True, repr=False)
class StoryDecoder:
    """A trained model of continuous language. `neurolingua.benji.load` returns one.

    Examples
    --------
    >>> from neurolingua.benji import load
    >>> load("RUN")("new.nii.gz", subject="01", passages=["a.tsv", "b.tsv"])  # doctest: +SKIP
    """

    model: StoryModel
    device: str | torch.device = "cpu"

    def __repr__(self) -> str:
        return name_decoder(self, self.model.listeners)

    def to(self, device: str | torch.device) -> Self:
        """Run any text encoder on ``device``. The rest is too light to gain from it."""
        return replace(self, device=check_device(device))

    def __call__(
        self,
        source: Source,
        words: Sequence[str] | str | Path | None = None,
        subject: str | None = None,
        *,
        passages: Sequence[Transcript] | Mapping[str, Transcript] | None = None,
        onsets: Sequence[float] = (0.0,),
        events: inputs.Events | None = None,
        confounds: Any = None,
        sfreq: float | None = None,
        channels: Sequence[str] | None = None,
        top: int | None = None,
        min_confidence: float | None = None,
    ) -> pd.DataFrame:
        """Preprocess ``source`` as in training, and rank ``passages`` or else ``words``.

        The result, and the other arguments, are those of `Decoder`.

        Parameters
        ----------
        passages : sequence or mapping of path or DataFrame
            Timed transcripts, or ``.txt`` files with a passage per line, at an even pace.
        onsets : sequence of float
            The seconds of the recording from which the passages' times count; a trial each.
        confounds : path, array, DataFrame or None
            As in a manifest.
        """
        if passages is not None and (words is not None or events is not None):
            raise InputError("Passages start at their onsets. Leave words and events out.")
        layout = (listener := self.listener(subject)).layout
        sfreq = sfreq or (layout.sfreq if layout.is_fmri and not layout.grid else None)
        recording = inputs.open_with_words(source, events, sfreq, channels, layout.is_fmri)
        recording = replace(recording, modality=recording.modality or FMRI * layout.is_fmri)
        times, signal = self._measure(with_confounds(recording, confounds), listener)
        if passages is not None:
            stories = _read_passages(passages)
            kind, names, trials = "passage", [*stories], np.arange(len(onsets))
            logits = self._match_passages(listener, [*stories.values()], onsets, times, signal)
        else:
            given = read_words(Path(words).expanduser()) if isinstance(words, str | Path) else words
            kind, names = "word", [*dict.fromkeys(self.model.words if given is None else given)]
            heard, delay = word_events(recording), min(self.model.features.delays.seconds)
            inside = heard[is_inside := (heard["onset"] + delay).between(times[0], times[-1])]
            if len(names) < 2 or not 0 < len(inside) * len(names) <= MAX_ROWS:
                raise InputError(
                    f"{recording.name} has {len(inside)} word onsets, and there are "
                    f"{len(names)} candidates. Give --passages; or --events and several --words, "
                    f"with at most {MAX_ROWS:,} pairs of them."
                )
            logits = self._match_words(listener, names, Story.of(heard), times, signal)
            logits = logits[torch.tensor(is_inside.tolist())]
            trials, onsets = inside["row"].to_numpy(), inside["onset"].tolist()
        is_trusted = listener.is_plausible(signal) and not inputs.has_other_rate(recording, layout)
        if not is_trusted:
            logger.warning(
                "%s is unlike the signal of training, and gets no confidence. Check the subject, "
                "the sampling rate or --tr, and the channels' order.",
                recording.name,
            )
        threshold = default_threshold(len(names)) if min_confidence is None else min_confidence
        table = Table.of(kind, names, len(trials), top, threshold)
        best = logits.topk(table.top).indices  # probabilities would tie at 0
        chances = logits.softmax(dim=1).gather(1, best)
        ranked = table.fill(trials, onsets, best.numpy(), chances.numpy(), is_trusted)
        return ranked.sort_values(["trial", "rank"], ignore_index=True)

    def generate(self, transcript: Transcript, subject: str | None = None) -> Any:
        """Return the signal to expect from the transcript's second 0, less its mean in training.

        It is a 4-D NIfTI image, a table of voxels without a grid, or an ``mne.io.Raw``.
        """
        listener, story = self.listener(subject), _read_story(transcript)
        layout = replace(own := listener.layout, sfreq=own.sfreq / samples_per_row(own))
        end = (story.onsets + story.durations).max() + 2 * max(self.model.features.delays.seconds)
        vectors = read_in_context(self.model.lexicons, story.words, self.device)
        times = np.arange(0, max(end, 1), 1 / layout.sfreq)
        signal = listener.predict(self.model.features.design(story, vectors, times))
        signal *= listener.scale.nan_to_num(posinf=0)
        origin = "generated" + " by a model of simulated data" * self.model.simulated
        return responses.as_object(signal.numpy().T, layout, None, origin)

    def listener(self, subject: str | None) -> Listener:
        """Return the model of ``subject``, or else the only one."""
        names = [*self.model.listeners]
        if subject not in names and (subject is not None or len(names) > 1):
            raise InputError(
                f"A story model is fitted to each subject. Name one of {name_some(names, 40)} "
                "with --subject, or fit again with the new one."
            )
        return self.model.listeners[subject or names[0]]

    def _measure(self, recording: Recording, listener: Listener) -> tuple[Doubles, Tensor]:
        """Return the seconds of the good rows, and their signal in the model's units."""
        if recording.epoch_length:
            raise InputError(f"{recording.name} holds epochs, and a story model takes a whole run.")
        layout = listener.layout
        spec = InputSpec(self.model.preprocessing, layout.n_chans, layout.channels)
        with spec.opened(layout.arrange(recording) if layout.is_fmri else recording) as prepared:
            pieces = prepared.whole().without_bad_spans() or [prepared.whole()]
            signal = torch.cat([read_rows(piece) for piece in pieces]) / listener.scale
        signal -= signal.mean(dim=0)
        check_not_flat(recording.name, [signal.numpy()])
        return np.concatenate([row_times(piece) for piece in pieces]), signal

    def _match_passages(
        self,
        listener: Listener,
        stories: Sequence[Story],
        onsets: Sequence[float],
        times: Doubles,
        signal: Tensor,
    ) -> Tensor:
        """Compare where all passages have a response, so that none is favoured, from second 0."""
        delays, logits = self.model.features.delays.seconds, []
        first = max(0, *(story.onsets[0] for story in stories)) + min(delays)
        last = min(story.onsets[-1] + story.durations[-1] for story in stories) + max(delays)
        vectors = [read_in_context(self.model.lexicons, s.words, self.device) for s in stories]
        for onset in onsets:
            if (rows := (first <= times - onset) & (times - onset <= last)).sum() < 2:
                raise InputError(
                    f"The responses to all passages overlap from {onset + first:.4g} to "
                    f"{onset + last:.4g} s, where the recording has no good signal. Check "
                    "--onsets, and count each passage's times from its own start."
                )
            own, measured = times[rows] - onset, listener.whiten(signal[rows])
            designs = map(self.model.features.design, stories, vectors, [own] * len(stories))
            offered = torch.stack([listener.whiten(listener.predict(x)).ravel() for x in designs])
            shifts = np.linspace(1, len(own) - 1, _N_SHIFTS).astype(int).tolist()
            copies = torch.stack([measured.roll(shift, 0).ravel() for shift in (0, *shifts)])
            matches = copies @ normalize(offered).T
            # A likelihood, at equal sizes. Voxels share their noise, which shifted copies measure.
            logits.append(matches[0] * offered.norm(dim=1).mean() / matches[1:].var().clamp(min=1))
        return torch.stack(logits)

    def _match_words(
        self, listener: Listener, words: Sequence[str], heard: Story, times: Doubles, signal: Tensor
    ) -> Tensor:
        """Return each word's log-likelihood at each onset, from its neighbours' times alone."""
        features, weights = self.model.features, listener.weights.float()
        n_meaning, n_delays, _ = features.widths
        waves = features.word_waves(heard, times)
        rate = torch.from_numpy(np.stack([wave.sum(axis=1) for wave in waves], axis=1))
        evoked = (rate - rate.mean(dim=0)) @ weights[n_meaning : n_meaning + n_delays]
        residuals = listener.whiten(signal - evoked)
        # Whitening the waves is the same as whitening the residuals again, backwards in time.
        residuals = innovations(residuals.flip(0), listener.carry).flip(0)
        patterns = listener.damp(weights[:n_meaning]).unflatten(0, (n_delays, -1))
        matches = (residuals @ patterns.mT).numpy()
        traces = torch.as_tensor(sum(w.T @ x for w, x in zip(waves, matches, strict=True)))
        middle = [len(heard.words) // 2]
        shapes = torch.from_numpy(np.hstack([wave[:, middle].toarray() for wave in waves]))
        shapes = innovations(shapes, listener.carry)
        energy = torch.einsum("dpv,de,eqv->pq", patterns, shapes.T @ shapes, patterns)
        blocks = read_in_context(self.model.lexicons, words, self.device, None, True)  # each alone
        if lacking := [words[at] for at in (~torch.hstack(blocks).any(dim=1)).nonzero()]:
            raise InputError(f"There is no vector for {name_some(lacking)}. Leave them out.")
        meanings = features.meanings(blocks)
        if any(own.encoder for own in self.model.lexicons):  # words without context share an offset
            meanings -= meanings.mean(dim=0)
        logits: Tensor = traces @ meanings.T - 0.5 * (meanings @ energy * meanings).sum(dim=1)
        return logits


def _read_story(transcript: Transcript) -> Story:
    name = "The transcript" if isinstance(transcript, pd.DataFrame) else str(transcript)
    if name.isalpha() and not Path(name).is_file():  # a lone word
        return _evenly_paced(name)
    source = transcript if isinstance(transcript, pd.DataFrame) else Path(name).expanduser()
    story = Story.of(read_events(source))
    if not story.words or abs(story.onsets + story.durations).max() > _MAX_SECONDS:
        raise InputError(f"{name} needs words with times, in seconds, of at most {_MAX_SECONDS}.")
    return story


def _evenly_paced(text: str) -> Story:
    return Story.of(
        make_events((_PACE * at, _PACE, w, "word") for at, w in enumerate(text.split()))
    )


def _read_passages(given: Sequence[Transcript] | Mapping[str, Transcript]) -> dict[str, Story]:
    """Name each passage by its key, its file, its line of text, or else its position."""
    if not isinstance(given, Mapping):
        listed = enumerate([given] if isinstance(given, str | Path) else given)
        given = {str(at if isinstance(one, pd.DataFrame) else one): one for at, one in listed}
    stories = {}
    for name, one in given.items():
        if isinstance(one, pd.DataFrame) or Path(one).suffix.lower() != ".txt":
            stories[name] = _read_story(one)
        else:
            stories |= {line: _evenly_paced(line) for line in read_words(Path(one).expanduser())}
    if len(stories) < 2:
        raise InputError(f"Ranking needs at least two different passages, got {len(stories)}.")
    return stories
