"""Opening a new recording, and cutting it into the trials that a trained model takes."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from neurolingua.benji.layouts import FMRI, Layout
from neurolingua.benji.trials import Trial, cut_trials, word_events
from neurolingua.common.schema import Schema
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.events import make_events, read_events
from neurolingua.neurodata.formats import Source
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.readers.bids import open_with_sidecars
from neurolingua.neurodata.recording import Recording

logger = logging.getLogger(__name__)

Events = str | Path | pd.DataFrame


def open_with_words(
    source: Source,
    events: Events | None,
    sfreq: float | None,
    channels: Sequence[str] | None,
    arrays_are_voxels: bool,
) -> Recording:
    """Open ``source`` with ``events``, or else with those that it has, or that lie beside it."""
    path = Path(source).expanduser() if isinstance(source, str | Path) else None
    is_array = isinstance(source, np.ndarray) or str(source).endswith(".npy")
    modality = FMRI if is_array and arrays_are_voxels else None
    recording = open_with_sidecars(source, sfreq, channels, modality)
    if events is None and path and not recording.epoch_length and word_events(recording).empty:
        beside = path.with_name(f"{path.name.rpartition('_')[0]}_events.tsv")
        events = beside if beside.is_file() else None
    if events is None:
        return recording
    if recording.epoch_length:
        raise InputError(f"{recording.name} holds epochs, which are trials. Leave events out.")
    table = (
        _checked(events)
        if isinstance(events, pd.DataFrame)
        else read_events(Path(events).expanduser())
    )
    return replace(recording, events=table)


def with_own_windows(recording: Recording, layout: Layout, tmin: float | None) -> Recording:
    """Take each epoch of a bare array, or an array about one window long, for a trial."""
    if len(word_events(recording)):
        return recording
    length = recording.epoch_length or recording.signal.n_times
    if not recording.epoch_length and (layout.is_fmri or recording.duration > 2 * layout.duration):
        raise InputError(
            f"{recording.name} has no word onsets. Name a table of them with --events."
        )
    seconds, slack = length / recording.sfreq, 2.5 / min(recording.sfreq, layout.sfreq)
    if tmin is None and not layout.is_fmri and abs(seconds - layout.duration) > slack:
        raise InputError(
            f"The epochs of {recording.name} last {seconds:.3g} s, and the model's window "
            f"{layout.duration:.3g} s. Say with --tmin at which second from the word they start."
        )
    if tmin is not None and not abs(tmin) < seconds:
        raise InputError(f"tmin is in seconds, and the epochs last {seconds:.3g}; got {tmin:g}.")
    tmin = layout.tmin if tmin is None else tmin
    starts = np.arange(0, recording.signal.n_times, length) / recording.sfreq
    events = make_events((start - tmin, 0.0, f"{start}", "word") for start in starts)
    return replace(recording, events=events, epoch_length=length)


@contextmanager
def prepared_trials(
    recording: Recording, layout: Layout, preprocessing: Preprocessing
) -> Iterator[list[Trial]]:
    """Preprocess ``recording`` as in training, and yield its trials while they can be read."""
    name = recording.name
    if layout.is_fmri and not math.isclose(recording.sfreq, layout.sfreq, rel_tol=0.01):
        logger.warning(
            "%s has a volume every %.3g s, and training %.3g s. If that is wrong, give --tr.",
            *(name, 1 / recording.sfreq, 1 / layout.sfreq),
        )
    if note := recording.events.attrs.get("note"):
        logger.warning("%s", note)
    schema = Schema(preprocessing, layout.n_chans, layout.channels, (), False)
    with schema.opened(layout.arrange(recording) if layout.is_fmri else recording) as prepared:
        trials = cut_trials(prepared, layout)
        window = f"good signal from {layout.tmin:.3g} to {layout.tmin + layout.duration:.3g} s"
        if not trials:
            raise InputError(
                f"No word in {name} has {window} around it. "
                "Check the onsets, which are in seconds, or the length of the epochs."
            )
        if not any(trial.read().any() for trial in trials):
            raise InputError(f"{name} is flat on every channel: there is nothing to decode.")
        if n_lost := len(word_events(prepared)) - len(trials):
            logger.warning("%s: %d trials lack %s, and are left out.", name, n_lost, window)
        yield trials


def _checked(events: pd.DataFrame) -> pd.DataFrame:
    """Complete a user's table, which needs only ``onset``."""
    onsets = events.get("onset")
    if onsets is None or onsets.dtype.kind not in "fiu" or not np.isfinite(onsets).all():
        raise InputError("events needs a column 'onset', with a number of seconds in every row.")
    defaults = {"duration": 0.0, "text": events.get("word", ""), "kind": "word"}
    table = events.assign(**{name: value for name, value in defaults.items() if name not in events})
    return make_events(table[["onset", *defaults]].itertuples(index=False, name=None))
