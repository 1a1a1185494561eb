"""A decoder's inputs: a new recording, cut into trials as in training, and the candidates."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurolingua.benji.data.layouts import FMRI, Layout
from neurolingua.benji.data.lexicon import Lexicon, read_words
from neurolingua.benji.data.trials import Trial, cut_trials, word_events
from neurolingua.common.decoding.input_spec import InputSpec
from neurolingua.neurodata import InputError, Preprocessing, Recording, make_events, read_events
from neurolingua.neurodata.errors import name_some
from neurolingua.neurodata.formats.events import split_bad_spans
from neurolingua.neurodata.formats.opening import Source
from neurolingua.neurodata.io.tables import read_table
from neurolingua.neurodata.readers.bids import open_with_sidecars
from neurolingua.neurodata.recordings.signals import Floats, check_not_flat

logger = logging.getLogger(__name__)

Events = str | Path | pd.DataFrame


def open_with_words(
    source: Source,
    events: Events | None,
    sfreq: float | None,
    channels: Sequence[str] | None,
    arrays_are_voxels: bool,
) -> Recording:
    """Open ``source`` with ``events``, or else with those that it has, or that lie beside it.

    The events get two more columns, ``row`` and ``given_onset``, as in the user's own table.
    """
    path = Path(source).expanduser() if isinstance(source, str | Path) else None
    is_array = isinstance(source, np.ndarray) or str(source).endswith(".npy")
    modality = FMRI if is_array and arrays_are_voxels else None
    recording = open_with_sidecars(source, sfreq, channels, modality)
    if events is None and path and not recording.epoch_length and word_events(recording).empty:
        beside = path.with_name(f"{path.name.rpartition('_')[0]}_events.tsv")
        events = beside if beside.is_file() else None
    if events is None and recording.epoch_length:
        return _with_all_epochs(recording, path or source)
    if events is None:
        words = word_events(recording)
        return replace(recording, events=_numbered(words, words["onset"].tolist()))
    if recording.epoch_length:
        raise InputError(f"{recording.name} holds epochs, which are trials. Leave events out.")
    if isinstance(events, pd.DataFrame):
        table, onsets = _checked(events), events["onset"].tolist()
    else:
        onsets = (table := read_events(path := Path(events).expanduser()))["onset"].tolist()
        if path.suffix.lower() != ".textgrid":  # its rows as they were, before sorting
            onsets = [row.number("onset") for row in read_table(path, ["onset"])]
    table, spans = split_bad_spans(_numbered(table, onsets))
    return replace(recording, events=table, bad_spans=(*recording.bad_spans, *spans))


def _numbered(events: pd.DataFrame, onsets: Sequence[float | None]) -> pd.DataFrame:
    """Give sorted ``events`` their rows among the user's ``onsets``; a missing onset is None."""
    rows = np.array(onsets, float).argsort(kind="stable")[: len(events)]
    return events.assign(row=rows, given_onset=events["onset"])


def _with_all_epochs(recording: Recording, source: Source) -> Recording:
    """Make each epoch a trial, with or without a word."""
    if (words := word_events(recording)).empty:
        return recording
    from mne import BaseEpochs, read_epochs  # slow to import, and arrays do without

    n_epochs = recording.signal.n_times // (recording.epoch_length or 1)
    period = recording.duration / n_epochs
    rows = ((words["onset"] + 1e-6) // period).astype(int).tolist()
    texts = dict(zip(rows, words["text"], strict=True))
    zero = words["onset"].iloc[0] - rows[0] * period
    events = make_events(
        (n * period + zero, 0.0, texts.get(n, ""), "word") for n in range(n_epochs)
    )
    if isinstance(source, Path) and source.name.endswith((".fif", ".fif.gz")):
        source = read_epochs(source, preload=False, verbose="error")
    # Events count samples at the rate before any resampling, which MNE keeps only privately.
    onsets = source.events[:, 0] / source._raw_sfreq if isinstance(source, BaseEpochs) else np.nan
    return replace(recording, events=events.assign(row=range(n_epochs), given_onset=onsets))


def with_own_windows(recording: Recording, layout: Layout, tmin: float | None) -> Recording:
    """Where no word is given, make a trial of each epoch, or of an array of about one window."""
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
    events = events.assign(row=range(len(starts)), given_onset=np.nan)
    return replace(recording, events=events, epoch_length=length)


def has_other_rate(recording: Recording, layout: Layout) -> bool:
    """Return whether a series of volumes has another repetition time than training had."""
    is_series = layout.is_fmri and not recording.epoch_length
    return is_series and not math.isclose(recording.sfreq, layout.sfreq, rel_tol=0.01)


@contextmanager
def prepared_trials(
    recording: Recording, layout: Layout, preprocessing: Preprocessing
) -> Iterator[list[Trial]]:
    """Preprocess ``recording`` as in training, and yield its trials while they can be read."""
    name = recording.name
    if has_other_rate(recording, layout):
        logger.warning(
            "%s has a volume every %.3g s, and training %.3g s. If that is wrong, give --tr.",
            *(name, 1 / recording.sfreq, 1 / layout.sfreq),
        )
    if note := recording.events.attrs.get("note"):
        logger.warning("%s", note)
    input_spec = InputSpec(preprocessing, layout.n_chans, layout.channels)
    with input_spec.opened(layout.arrange(recording) if layout.is_fmri else recording) as prepared:
        trials = cut_trials(prepared, layout)
        window = f"good signal from {layout.tmin:.3g} to {layout.tmin + layout.duration:.3g} s"
        if not trials:
            raise InputError(
                f"No word in {name} has {window} around it. "
                "Check the onsets, which are in seconds, or the length of the epochs."
            )
        check_not_flat(name, (trial.read() for trial in trials))
        if n_lost := len(word_events(prepared)) - len(trials):
            logger.warning("%s: %d trials lack %s, and are left out.", name, n_lost, window)
        yield trials


def read_candidates(
    given: Sequence[str] | str | Path, lexicon: Lexicon, device: Any = "cpu"
) -> tuple[Sequence[str], Floats]:
    """Return those of the ``given`` words that have a vector, and their vectors."""
    if given is (stored := lexicon.vectors).words:  # all of them, without a copy
        return stored.words, stored.matrix
    if isinstance(given, str | Path):
        texts, where = read_words(Path(given).expanduser()), f"{given}: "
    else:
        texts, where = list(given), ""
    lexicon = lexicon.covering(texts, None, device=device)
    spelt = {text: lexicon.spell(text) for text in texts}
    words = [word for word in dict.fromkeys(spelt.values()) if word is not None]
    missing = name_some([repr(text[:40]) for text, word in spelt.items() if word is None])
    if len(words) < 2:
        cause = f" There is none for {missing}.{missing_word_hint(lexicon)}" if missing else ""
        raise InputError(f"{where}Ranking needs two words with a vector, one per line.{cause}")
    if missing:
        logger.warning("Not ranked, having no vector: %s.%s", missing, missing_word_hint(lexicon))
    return words, lexicon.vectors.lookup(words)


def missing_word_hint(lexicon: Lexicon) -> str:
    """Say how to supply the vector of a word that ``lexicon`` lacks."""
    if lexicon.checksum:
        return " The run keeps only its own words' vectors; name their file with --vectors."
    return " Check the spelling, or add more of the same vectors with --vectors."


def _checked(events: pd.DataFrame) -> pd.DataFrame:
    """Complete a user's table, which needs only ``onset``."""
    onsets = events.get("onset")
    if onsets is None or onsets.dtype.kind not in "fiu" or not np.isfinite(onsets).all():
        raise InputError("events needs a column 'onset', with a number of seconds in every row.")
    text = events.get("word", events.get("trial_type", ""))
    defaults = {"duration": 0.0, "text": text, "kind": "word"}
    table = events.assign(**{name: value for name, value in defaults.items() if name not in events})
    table = table.assign(text=table["text"].astype(object).fillna("").map(str))
    if "trial_type" in table:
        table.loc[table["trial_type"].astype(str).str.match("(?i)bad_"), "kind"] = "bad"
    return make_events(table[["onset", *defaults]].itertuples(index=False, name=None))
