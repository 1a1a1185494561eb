"""Applying a story model: ranking passages or words by their predicted signal, and generating."""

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
from neurolingua.benji.decoding.decoder import default_threshold
from neurolingua.benji.stories.features import Story, read_in_context
from neurolingua.benji.stories.model import (
    Listener,
    StoryModel,
    innovations,
    read_rows,
    row_times,
    samples_per_row,
)
from neurolingua.common.decoding.decoder import check_device
from neurolingua.common.decoding.input_spec import InputSpec
from neurolingua.common.statistics import Doubles
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.neurodata import InputError, Recording, make_events, read_events
from neurolingua.neurodata.errors import name_some
from neurolingua.neurodata.formats.confounds import with_confounds
from neurolingua.neurodata.formats.opening import Source
from neurolingua.neurodata.recordings.signals import check_not_flat

Transcript = str | Path | pd.DataFrame

_PACE = 0.35  # s per word, of a passage without times
_MAX_SECONDS = 4 * 3600  # of a transcript
_MAX_PAIRS = 20_000_000  # of a trial and a candidate


@dataclass(frozen=True)
class StoryDecoder:
    """A trained model of continuous language. `neurolingua.benji.load` returns one."""

    model: StoryModel
    device: str | torch.device = "cpu"

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, vectors: str | Path | None) -> Self:
        """Open a checkpoint. ``vectors`` is the file of which it holds an excerpt."""
        model = StoryModel.from_checkpoint(checkpoint)
        if vectors is not None and not any(own.checksum for own in model.lexicons):
            raise InputError(
                "The run holds all of its vectors, or names its encoder. Leave them out."
            )
        return cls(model.with_vectors([vectors] if vectors else []))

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

        Parameters
        ----------
        source : path, array, mne.io.Raw or Nifti1Image
            A continuous recording. ``sfreq`` and ``channels`` say what an array cannot.
        words, events
            The candidates, by default training's commonest, and the onsets to rank them at.
        subject : str or None
            It may be left out if the model has only one.
        passages : sequence or mapping of path or DataFrame
            Timed transcripts, or ``.txt`` files with a passage per line, at an even pace.
        onsets : sequence of float
            The seconds of the recording from which the passages' times count; a trial each.
        confounds : path, array, DataFrame or None
            As in a manifest.
        top, min_confidence
            As for `Decoder`.

        Returns
        -------
        DataFrame
            A row per trial and candidate: ``trial``, ``rank``, ``passage`` or ``word``,
            ``probability``, and the trial's ``confidence``, ``abstained`` and ``onset``.
        """
        if (top is not None and top < 1) or not 0 <= (min_confidence or 0) <= 1:
            raise InputError("top must be at least 1, and min_confidence from 0 to 1.")
        if passages is not None and (words is not None or events is not None):
            raise InputError("Passages start at their onsets. Leave words and events out.")
        listener = self.listener(subject)
        layout = listener.layout
        stories = None if passages is None else _read_passages(passages)
        sfreq = sfreq or (layout.sfreq if layout.is_fmri and not layout.grid else None)
        recording = inputs.open_with_words(source, events, sfreq, channels, layout.is_fmri)
        recording = replace(recording, modality=recording.modality or FMRI * layout.is_fmri)
        times, signal = self._measure(with_confounds(recording, confounds), listener)
        if stories is not None:
            kind, names, trials = "passage", [*stories], np.arange(len(onsets))
            logits = self._match_passages(listener, [*stories.values()], onsets, times, signal)
        else:
            given = read_words(Path(words)) if isinstance(words, str | Path) else words
            kind, names = "word", [*dict.fromkeys(self.model.words if given is None else given)]
            heard = word_events(recording)
            is_inside = (heard["onset"] + min(self.model.features.delays.seconds)).between(
                *times[[0, -1]]
            )
            if len(names) < 2 or not 0 < is_inside.sum() * len(names) <= _MAX_PAIRS:
                raise InputError(
                    f"{recording.name} has {is_inside.sum()} word onsets, and there are "
                    f"{len(names)} candidates. Give --passages; or --events and several --words, "
                    f"with at most {_MAX_PAIRS:,} pairs of them."
                )
            logits = self._match_words(listener, names, Story.of(heard), times, signal)
            logits = logits[torch.tensor(is_inside.tolist())]
            trials, onsets = heard["row"][is_inside].to_numpy(), heard["onset"][is_inside].tolist()
        n_listed = min(top or (len(names) if len(names) <= 1000 else 10), len(names))
        best, order = logits.topk(n_listed, dim=1)
        chances = (best - logits.logsumexp(dim=1, keepdim=True)).exp().numpy()
        threshold = default_threshold(len(names)) if min_confidence is None else min_confidence
        columns = {
            "trial": trials[:, None],
            "rank": 1 + np.arange(n_listed),
            kind: np.array(names, object)[order],
            "probability": chances,
            "confidence": chances[:, :1],
            "abstained": chances[:, :1] < threshold,
            "onset": np.array(onsets, float)[:, None],
        }
        table = pd.DataFrame(
            {k: np.broadcast_to(v, best.shape).ravel() for k, v in columns.items()}
        )
        return table.sort_values(["trial", "rank"], ignore_index=True)

    def generate(self, transcript: Transcript, subject: str | None = None) -> Any:
        """Return the signal to expect from the transcript's second 0, less its mean in training.

        It is a 4-D NIfTI image, a table of voxels without a grid, or an ``mne.io.Raw``.
        """
        listener, story = self.listener(subject), _read_story(transcript)
        layout, step = listener.layout, samples_per_row(listener.layout)
        end = (story.onsets + story.durations).max() + 2 * max(self.model.features.delays.seconds)
        times = np.arange(0, max(end, 1), step / layout.sfreq)
        signal = listener.predict(self._design(story, times)) * listener.scale.nan_to_num(posinf=0)
        origin = "generated" + " by a model of simulated data" * self.model.simulated
        if not layout.is_fmri:
            import mne

            layout = replace(layout, sfreq=layout.sfreq / step)
            info = responses.as_object(signal.numpy().T, layout, "", origin).info
            return mne.io.RawArray(signal.double().numpy().T, info, verbose="error")
        if layout.grid is None:
            names = layout.channels or [f"v{row}" for row in range(layout.n_chans)]
            return pd.DataFrame(
                signal.numpy(), pd.Index(times, name="time"), [*names]
            ).reset_index()
        import nibabel

        volumes = np.zeros((*layout.grid.mask.shape, len(times)), np.float32)
        volumes[layout.grid.mask] = signal.numpy().T
        image: Any = nibabel.Nifti1Image(volumes, layout.grid.affine)
        image.header.set_xyzt_units("mm", "sec")
        image.header["pixdim"][4], image.header["descrip"] = 1 / layout.sfreq, origin
        return image

    def listener(self, subject: str | None) -> Listener:
        """Return the model of ``subject``, or else the only one."""
        names = [*self.model.listeners]
        if subject not in names and (subject is not None or len(names) > 1):
            raise InputError(
                f"A story model is fitted to each subject. Name one of {name_some(names, 40)} "
                "with --subject, or fit again with the new one."
            )
        return self.model.listeners[subject or names[0]]

    def _design(self, story: Story, times: Doubles) -> Tensor:
        vectors = read_in_context(self.model.lexicons, story.words, self.device)
        return self.model.features.design(story, vectors, times)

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
        """Compare where all passages have a response, so that none is favoured."""
        delays, logits = self.model.features.delays.seconds, []
        first = max(story.onsets[0] for story in stories) + min(delays)
        last = min(story.onsets[-1] + story.durations[-1] for story in stories) + max(delays)
        vectors = [read_in_context(self.model.lexicons, s.words, self.device) for s in stories]
        for onset in onsets:
            if (rows := (first <= times - onset) & (times - onset <= last)).sum() < 2:
                raise InputError(
                    f"The responses to all passages overlap from {onset + first:.4g} to "
                    f"{onset + last:.4g} s, where the recording has no good signal. Check "
                    "--onsets, and count each passage's times from its own start."
                )
            designs = map(
                self.model.features.design, stories, vectors, [times[rows] - onset] * len(stories)
            )
            offered = torch.stack([listener.whiten(listener.predict(x)).ravel() for x in designs])
            matches = normalize(offered) @ listener.whiten(signal[rows]).ravel()
            logits.append(matches * offered.norm(dim=1).mean())  # a likelihood, at equal sizes
        return torch.stack(logits)

    def _match_words(
        self, listener: Listener, words: Sequence[str], heard: Story, times: Doubles, signal: Tensor
    ) -> Tensor:
        """Return each word's log-likelihood at each onset, from its neighbours' times alone."""
        features = self.model.features
        n_meaning, n_delays, _ = features.widths
        waves = features.word_waves(heard, times)
        rate = torch.from_numpy(np.stack([wave.sum(axis=1) for wave in waves], axis=1))
        evoked = (rate - rate.mean(dim=0)) @ listener.weights[n_meaning : n_meaning + n_delays]
        residuals = listener.whiten(signal - evoked)
        # Whitening the waves is the same as whitening the residuals again, backwards in time.
        residuals = innovations(residuals.flip(0), listener.carry).flip(0)
        patterns = listener.damp(listener.weights[:n_meaning]).unflatten(0, (n_delays, -1))
        matches = (residuals @ patterns.mT).numpy()
        traces = torch.as_tensor(sum(w.T @ x for w, x in zip(waves, matches, strict=True)))
        middle = [len(heard.words) // 2]
        shapes = torch.from_numpy(np.hstack([wave[:, middle].toarray() for wave in waves]))
        shapes = innovations(shapes, listener.carry)
        energy = torch.einsum("dpv,de,eqv->pq", patterns, shapes.T @ shapes, patterns)
        vectors = [
            torch.tensor(x) for own in self.model.lexicons for x in own.alone(words, self.device)
        ]
        if lacking := [
            w for w, *rows in zip(words, *vectors, strict=True) if not any(map(Tensor.any, rows))
        ]:
            raise InputError(f"There is no vector for {name_some(lacking)}. Leave them out.")
        meanings = features.meanings(vectors)
        if any(own.encoder for own in self.model.lexicons):  # words without context share an offset
            meanings -= meanings.mean(dim=0)
        logits: Tensor = traces @ meanings.T - 0.5 * (meanings @ energy * meanings).sum(dim=1)
        return logits


def _read_story(transcript: Transcript) -> Story:
    name = "The transcript" if isinstance(transcript, pd.DataFrame) else transcript
    if (
        isinstance(transcript, str | Path)
        and not (transcript := Path(transcript).expanduser()).is_file()
    ):
        raise InputError(
            f"{name} is not a file. A story model takes a TextGrid, or a table of timed words."
        )
    story = Story.of(read_events(transcript))
    if not story.words or story.onsets[-1] > _MAX_SECONDS:
        raise InputError(f"{name} needs words with onsets, in seconds, of at most {_MAX_SECONDS}.")
    return story


def _read_passages(given: Sequence[Transcript] | Mapping[str, Transcript]) -> dict[str, Story]:
    """Name each passage by its key, its file, its line of text, or else its position."""
    listed = [given] if isinstance(given, str | Path) else given
    named = (
        listed.items()
        if isinstance(listed, Mapping)
        else (
            (str(at if isinstance(one, pd.DataFrame) else one), one)
            for at, one in enumerate(listed)
        )
    )
    stories = {}
    for name, one in named:
        if isinstance(one, pd.DataFrame) or Path(one).suffix != ".txt":
            stories[name] = _read_story(one)
            continue
        for line in read_words(Path(one).expanduser()):
            rows = ((_PACE * at, _PACE, word, "word") for at, word in enumerate(line.split()))
            stories[line] = Story.of(make_events(rows))
    if len(stories) < 2:
        raise InputError(f"Ranking needs at least two different passages, got {len(stories)}.")
    return stories
