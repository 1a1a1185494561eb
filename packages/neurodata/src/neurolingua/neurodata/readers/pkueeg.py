"""PKUEEG (OpenNeuro ds008834): 25 people's EEG while they hear 50 Mandarin stories in 3 days.

Each story is read from the first that is present of the cleaned 40 Hz derivative, the 8 Hz
one and the raw session. The 57 electrodes that both caps have are kept. The stimulus is the
audio where that was downloaded, and else the stored envelope.

The authors cut at the markers. The delays, drifts and broken sessions below were measured by
a third party (``Mike-boop/cnsp_datasets``), and have not been measured again.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from neurolingua.neurodata.errors import reading
from neurolingua.neurodata.formats.opening import with_bads
from neurolingua.neurodata.io.tables import read_table
from neurolingua.neurodata.preprocessing.filtering import resample
from neurolingua.neurodata.readers._bids_channels import read_bads
from neurolingua.neurodata.readers._presence import first_present, lacking, list_or_skip
from neurolingua.neurodata.recordings.channels import (
    find_channels,
    pair_channels,
    pick_channels,
    with_montage,
)
from neurolingua.neurodata.recordings.events import make_events
from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Recording, Sound
from neurolingua.neurodata.recordings.signals import ArraySignal, NpySignal

CHANNELS = tuple(
    """Fp1 Fpz Fp2 AF3 AF4 F7 F5 F3 F1 Fz F2 F4 F6 F8 FT7 FC5 FC3 FC1 FCz FC2 FC4 FC6 FT8
    T7 C5 C3 C1 Cz C2 C4 C6 T8 TP7 CP5 CP3 CP1 CP2 CP4 CP6 TP8 P7 P5 P3 Pz P4 P6 P8
    PO7 PO5 PO3 POz PO4 PO6 PO8 O1 Oz O2""".split()  # noqa: SIM905
)
DERIVATIVES = {"preproc_40hz": 250.0, "preproc_8hz": 128.0}  # Hz; the files do not say
ENVELOPE_SFREQ = 100.0

# Seconds from marker to sound: 23 ms of MP3 encoder delay, and 35 ms more with the first system.
DELAYS = {"day1": 0.058, "day2": 0.058, "day3": 0.023}
STRETCHES = {"day1": 1 + 62e-6, "day2": 1 + 62e-6, "day3": 1 + 27e-6}  # 62 is amid 47 to 77
MARKER_ERRORS = {("01", "day3"): 12.660, ("11", "day3"): 10.443}  # seconds late
FAILED = {("25", "day3")}

_SESSION = re.compile(r"sub-([^_]+)_ses-(day[123])_task-audio_.*")

_Opener = Callable[[], Recording]


def find(root: Path) -> Iterator[Listing | Skipped]:
    """List a recording per listener and story."""
    trees = [root, *(root / "derivatives" / name for name in DERIVATIVES)]
    names = (path.name for tree in trees for path in tree.glob("sub-*/ses-*/eeg/sub-*"))
    for subject, day in sorted({m.groups() for m in map(_SESSION.fullmatch, names) if m}):
        if (subject, day) in FAILED:
            yield Skipped(f"sub-{subject}_ses-{day}", "the recording failed")
        else:
            yield from _find_session(root, subject, day)


def _find_session(root: Path, subject: str, day: str) -> Iterator[Listing | Skipped]:
    session, folder = f"sub-{subject}_ses-{day}", Path(f"sub-{subject}", f"ses-{day}", "eeg")
    stem = f"{session}_task-audio"
    header, events = root / folder / f"{stem}_eeg.vhdr", root / folder / f"{stem}_events.tsv"
    raw = {
        "EEG": header.with_suffix(".eeg"),
        "header": header,
        "marker file": header.with_suffix(".vmrk"),
        "events table": events,
    }
    if (channels := header.with_name(f"{stem}_channels.tsv")).exists():
        raw["table of channels"] = channels
    spans = _read_spans(events, MARKER_ERRORS.get((subject, day), 0.0)) if events.exists() else {}
    cleaned: dict[str, dict[Path, float]] = {}
    for tree, sfreq in DERIVATIVES.items():
        for file in (root / "derivatives" / tree / folder).glob(f"{stem}_desc-*_eeg.npz"):
            part = file.name.removeprefix(f"{stem}_desc-").removesuffix("_eeg.npz")
            cleaned.setdefault(part, {})[file] = sfreq
    if not spans and not cleaned:
        yield Skipped(session, lacking(raw) or "its events table lists no story")

    for part in sorted({*spans, *cleaned}):
        name = f"{session}_{part}"
        if not re.fullmatch(r"story\d+", part):
            yield Skipped(name, "recorded at rest")
            continue
        story = int(part.removeprefix("story"))
        stimulus = first_present(
            root / f"stimuli/audio/story-{story:02}.mp3",
            root / f"derivatives/stimulus_features/envelope/envelope_100hz/{story}_envelope.npy",
        )
        path = first_present(*cleaned[part]) if part in cleaned else None
        is_miscut = (subject, day) in MARKER_ERRORS
        if part in spans and not lacking(raw) and (is_miscut or not (path and path.exists())):
            files, open_eeg = raw, partial(_open_raw, header, channels, *spans[part])
        elif path and not is_miscut:
            files, open_eeg = {"EEG": path}, partial(_open_cleaned, path, cleaned[part][path])
        else:
            miscut = "its derivative is cut at a wrong marker, so the raw session is needed"
            yield Skipped(name, miscut if path else str(lacking(raw)))
            continue
        read = partial(_read, open_eeg, stimulus, name, subject, day)
        yield list_or_skip(name, subject, read, files | {"audio or envelope": stimulus})


def _read_spans(events: Path, error: float) -> dict[str, tuple[float, float]]:
    """Return the start and end of each story and of the rest, named as in the derivatives."""
    spans = {}
    for row in read_table(events, required=("onset", "duration", "story_id")):
        onset, duration, story = map(row.number, ("onset", "duration", "story_id"))
        if onset is None or duration is None:
            raise row.error("onset and duration must be numbers.")
        part = "rest" if story is None else f"story{story:02.0f}"
        spans[part] = onset - error, onset - error + duration
    return spans


def _open_raw(header: Path, channels: Path, start: float, stop: float) -> Recording:
    from neurolingua.neurodata.formats.meeg import read_file  # MNE is slow to import

    recording = with_bads(read_file(header), read_bads(channels))
    return replace(recording, name=str(header), events=make_events()).crop(start, stop)


def _open_cleaned(path: Path, sfreq: float) -> Recording:
    with reading(path, "a PKUEEG derivative"), np.load(path, allow_pickle=False) as arrays:
        channels = tuple(arrays["ch_names"].astype(str).tolist())
        return Recording(str(path), ArraySignal(arrays["eeg_data"]), sfreq, channels=channels)


def _read(open_eeg: _Opener, stimulus: Path, name: str, subject: str, day: str) -> Recording:
    opened = open_eeg()
    rows = find_channels(opened, CHANNELS)
    recording = replace(
        pick_channels(opened, rows).crop(DELAYS[day], opened.duration),
        name=name,
        subject=subject,
        session=day,
        modality="eeg",
        channels=CHANNELS,
        channel_types=("eeg",) * len(CHANNELS),
        bad_channels=tuple(pair_channels(opened.bad_channels, CHANNELS).values()),
        auxiliary=None,
        dropped_channels=tuple(c for row, c in enumerate(opened.channels or ()) if row not in rows),
    )
    recording = with_montage(recording, "colin27_1005")
    if stimulus.suffix != ".npy":
        return replace(recording, sounds=(Sound(stimulus, 0.0, STRETCHES[day], channel="mix"),))
    envelope = resample(NpySignal(stimulus), ENVELOPE_SFREQ / STRETCHES[day], recording.sfreq)
    return recording.with_stimulus(envelope)
