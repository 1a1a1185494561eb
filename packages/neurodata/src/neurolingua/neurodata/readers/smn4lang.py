"""SMN4Lang (OpenNeuro ds004078): 12 people's MEG while they listen to 60 Mandarin stories.

A run is read from the cleaned derivative if that is present, and else from the raw tree.
Mains is at 50 Hz, although the sidecars say 60.

The delay is the authors' figure. The drift and the copied runs were found by a third party
(``Mike-boop/cnsp_datasets``), and have not been measured again.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.formats.opening import companions, open_recording
from neurolingua.neurodata.io.tables import read_table
from neurolingua.neurodata.readers._bids_channels import read_bads
from neurolingua.neurodata.readers._presence import first_present, lacking
from neurolingua.neurodata.recordings.events import make_events
from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Recording, Sound

DELAY = 0.0395  # s, from the trigger to the ear
STRETCH = 1 + 500e-6  # the end trigger fires early, so it cannot give this
WORD_OFFSET = 10.65  # s; word times count from the start of an fMRI scan
EXCLUDED = {
    **dict.fromkeys([("08", 16), ("09", 7)], "its start trigger was lost"),
    **dict.fromkeys([("06", 58), ("06", 59), ("06", 60)], "a copy of sub-05's run"),
}

_FOLDERS = ("derivatives/preprocessed_data/sub-{}/MEG", "sub-{}/meg")
_RUN = re.compile(r"sub-([^_]+)_task-RDR_run-(\d+)_(meg\.fif|events\.tsv)")


def find(root: Path) -> Iterator[Listing | Skipped]:
    """List the runs that have their story's audio, its word times, or both."""
    names = (path.name for folder in _FOLDERS for path in root.glob(folder.format("*") + "/sub-*"))
    runs = {(match[1], int(match[2])) for match in map(_RUN.fullmatch, names) if match}
    # By name, as some versions have annotations in the wrong folders.
    timings = {p.name: p for p in root.glob("derivatives/annotations/**/*_time.mat") if p.exists()}
    for subject, story in sorted(runs):
        name = f"sub-{subject}_task-RDR_run-{story}"
        folders = [root / folder.format(subject) for folder in _FOLDERS]
        meg = first_present(*(folder / f"{name}_meg.fif" for folder in folders))
        events = first_present(*(f / f"{name}_events.tsv" for f in (meg.parent, *folders)))
        audio = root / "stimuli" / "audio" / f"story_{story}.wav"
        words = timings.get(f"story_{story}_word_time.mat")
        needed = {"MEG": meg, "events table": events, "audio": words or audio}
        if reason := EXCLUDED.get((subject, story)) or lacking(needed):
            yield Skipped(name, reason)
            continue
        optional = audio, words, meg.with_name(f"{name}_channels.tsv")
        files = (*companions(meg), events, *(p for p in optional if p and p.exists()))
        read = partial(_read, name, subject, meg, events, audio, words)
        yield Listing(name, subject, read, files)


def _read(
    name: str, subject: str, meg: Path, events: Path, audio: Path, timings: Path | None
) -> Recording:
    rows = read_table(events, required=("onset", "trial_type"))
    starts = [row.number("onset") for row in rows if row.optional("trial_type") == "Beg"]
    if len(starts) != 1 or starts[0] is None:
        raise InputError(f"{events} must have one row 'Beg', with an onset. Fetch it again.")
    sound = Sound(audio, starts[0] + DELAY, STRETCH, channel="mix")
    bads = read_bads(meg.with_name(f"{name}_channels.tsv"))
    recording = open_recording(meg, bads=bads, name=name, subject=subject, events=make_events())
    if reason := lacking({"audio": audio}):
        recording = recording.with_note(f"It has no sound: {reason}.")
    else:
        recording = replace(recording, sounds=(sound,))
    try:
        return replace(recording, events=_read_words(timings, sound)) if timings else recording
    except InputError as error:  # the sound is still of use
        return recording.with_note(f"It has no words: {error}")


def _read_words(path: Path, sound: Sound) -> pd.DataFrame:
    from scipy.io import loadmat

    with reading(path, "word times with the arrays 'word', 'start' and 'end'"):
        arrays = loadmat(path, squeeze_me=True)
        texts = [str(word).strip() for word in np.ravel(arrays["word"])]  # char arrays are padded
        starts, ends = (
            sound.onset + (np.ravel(arrays[key]).astype(float) - WORD_OFFSET) * sound.stretch
            for key in ("start", "end")
        )
        words = zip(starts, ends - starts, texts, strict=True)
        # Punctuation is timed too, but is a pause.
        return make_events((*word, "word") for word in words if any(map(str.isalnum, word[2])))
