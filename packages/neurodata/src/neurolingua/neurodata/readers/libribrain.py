"""LibriBrain (arXiv 2506.02098): over 50 hours of MEG of one listener to Sherlock Holmes.

A session is read from its cleaned HDF5 file if that is present, and else from the raw FIF.
Every session has its words. It has its sound too, unless the audio is absent or does not fit.

That playback paused between phrases, and which audio files do not fit, was found by a third
party (``Mike-boop/cnsp_datasets``). The earphones' delay is not known, and is not corrected.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from neurolingua.neurodata.audio import read_audio
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats.opening import open_recording
from neurolingua.neurodata.io.tables import read_table
from neurolingua.neurodata.readers._presence import first_present, lacking
from neurolingua.neurodata.recordings.events import make_events
from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Part, Recording, Sound
from neurolingua.neurodata.recordings.signals import Doubles

SPLITS: dict[tuple[str, int], Part] = {("Sherlock1", 11): "val", ("Sherlock1", 12): "test"}
HOLDOUT = {("Sherlock1", 13), ("Sherlock1", 14)}
MISMATCHED = {  # sessions whose audio is another, or drifts against the events
    "Sherlock3": {1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12},
    "Sherlock4": {2, 8, 9},
    "Sherlock6": {3, 10, 14},
}
MIN_PAUSE = 0.004  # s; smaller steps are rounding
MAX_ERROR, MAX_MISPLACED = 0.02, 0.05  # s, and the share of words that may be further off
MIN_SILENCE, MIN_CONTRAST = 0.15, 2.0  # s, and the amplitude of words over that of silences

_CLEANED = "proc-bads+headpos+sss+notch+bp+ds_meg.h5"
_PATTERNS = ("derivatives/serialised/*.h5", "derivatives/events/*.tsv", "sub-*/ses-*/meg/*.fif")
_RUN = re.compile(
    r"(?P<session>sub-(?P<subject>[^_]+)_ses-(?P<number>\d+)_task-(?P<book>[^_]+))_run-\d+"
)


def find(root: Path) -> Iterator[Listing | Skipped]:
    """List the sessions of all books in ``root``, or of the one book that it is.

    The official split is marked if the download has its test session and one to train on.
    """
    runs = {
        run[0]: (folder, run)
        for folder in (root, *root.glob("*"))
        for pattern in _PATTERNS
        for path in folder.glob(pattern)
        if (run := _RUN.match(path.name))
    }
    usable = []
    for name, (folder, run) in sorted(runs.items()):
        raw_folder = folder / f"sub-{run['subject']}/ses-{run['number']}/meg"
        raw = sorted(raw_folder.glob(f"{run['session']}_*meg*.fif"))
        tables = [*folder.glob(f"derivatives/events/{run['session']}_*events.tsv")]
        # A session's only raw run has its only events, though their numbers may differ.
        if len(tables) != 1 or len({path.name.split("_")[3] for path in raw}) != 1:
            raw = [path for path in raw if path.name.startswith(f"{name}_")]
        elif not tables[0].name.startswith(f"{name}_"):
            continue
        # Beside numbered parts, a plain file is a first part whose others were not released.
        numbered = [path for path in raw if "_split-" in path.name]
        parts = numbered or sorted(raw, key=lambda path: len(path.name))
        meg = first_present(folder / f"derivatives/serialised/{name}_{_CLEANED}", *parts[:1])
        signal = parts if meg in parts else [meg]
        events = folder / "derivatives" / "events" / f"{name}_events.tsv"
        chapter = run["book"], int(run["number"])
        needed = {"MEG": min(signal, key=Path.exists), "events table": events}
        if reason := "the competition's holdout" if chapter in HOLDOUT else lacking(needed):
            yield Skipped(name, reason)
        else:
            audio = _find_audio(folder, *chapter)
            usable.append((run, signal, events, audio, SPLITS.get(chapter, "train")))
    is_split = {"train", "test"} <= {part for *_, part in usable}
    for run, signal, events, audio, part in usable:
        split = part if is_split else None
        files = (*signal, events, audio) if isinstance(audio, Path) else (*signal, events)
        read = partial(_read, run, signal[0], events, audio, split)
        details = {"split": split, "silent": None if isinstance(audio, Path) else audio}
        yield Listing(run[0], run["subject"], read, files, details)


def _find_audio(folder: Path, book: str, chapter: int) -> Path | str:
    """Return a chapter's audio, or why there is none."""
    if chapter in MISMATCHED.get(book, ()):
        return "its audio is known not to match its events"
    paths = list(folder.glob(f"stimuli/audio/*_{chapter:02}_*.wav"))
    if len(paths) != 1:
        return "its audio is missing" if not paths else "several audio files have its number"
    return lacking({"audio": paths[0]}) or paths[0]


def _read(
    run: re.Match[str], meg: Path, events: Path, audio: Path | str, split: Part | None
) -> Recording:
    table = read_table(events, required=("kind", "segment", "timemeg", "timechapter", "duration"))
    rows = [row for row in table if row.optional("kind") == "word"]
    words = [
        (onset, row.number("duration") or 0.0, text, row.number("timechapter"))
        for row in rows
        if (onset := row.number("timemeg")) is not None
        and (text := row.cells.get("segment", "").strip().lower())
    ]
    words.sort(key=lambda word: word[0])
    recording = replace(
        open_recording(meg),
        name=run[0],
        subject=run["subject"],
        session=f"{run['book']}-{run['number']}",
        events=make_events((onset, duration, text, "word") for onset, duration, text, _ in words),
        split=split,
    )
    if meg.suffix != ".h5":
        recording = recording.with_note("Read from the raw file, without Maxwell filtering.")
    if n_dropped := len(rows) - len(words):
        recording = recording.with_note(f"Dropped {n_dropped} words without a time or a text.")
    times = np.array([(a, b, c) for a, b, _, c in words if c is not None]).reshape(-1, 3)
    sound = _place(audio, *times.T) if isinstance(audio, Path) else audio
    if isinstance(sound, str):
        return recording.with_note(f"It has words but no sound: {sound}.")
    return replace(recording, sounds=(sound,))


def _place(audio: Path, heard: Doubles, durations: Doubles, spoken: Doubles) -> Sound | str:
    """Place a chapter by its words' onsets in the MEG and in the audio, or say why it cannot be."""
    if len(heard) < 2:
        return "its words have no times in the audio"
    offsets, ends = heard - spoken, spoken + durations
    levels, pauses = [float(offsets[0])], []
    for offset, previous_end, start in zip(offsets[1:], ends, spoken[1:], strict=False):
        step = round(float(offset) - levels[-1], 6)
        if step > MIN_PAUSE:
            pauses.append((float(min(previous_end, start) + start) / 2, step))
        levels.append(levels[-1] + step * (step > MIN_PAUSE))
    if levels[0] < 0 or np.mean(np.abs(offsets - levels) > MAX_ERROR) > MAX_MISPLACED:
        return "its events' times cannot come from playing the audio once, with pauses"
    try:
        is_match = _words_are_loud(audio, spoken, ends)
    except InputError as error:  # the words are still of use
        return str(error).rstrip(".")
    if not is_match:
        return f"in {audio.name}, its words are not clearly louder than its silences"
    return Sound(audio, levels[0], pauses=tuple(pauses), channel="mix")


def _words_are_loud(audio: Path, starts: Doubles, ends: Doubles) -> bool:
    samples, rate = read_audio(audio, "mix")

    def amplitude(spans: Doubles) -> float:
        pieces = (samples[start:stop] for start, stop in np.rint(spans * rate).astype(int))
        return float(np.median([piece.std() if len(piece) else 0 for piece in pieces] or np.inf))

    gaps = np.column_stack([ends[:-1], starts[1:]])
    silences = gaps[gaps[:, 1] - gaps[:, 0] >= MIN_SILENCE]
    return amplitude(np.column_stack([starts, ends])) > MIN_CONTRAST * amplitude(silences)
