"""EMG-UKA: six channels of facial muscle activity while people read English sentences.

Recorded by Wand, Janke and Schultz (2014).
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.io.tables import read_text
from neurolingua.neurodata.readers._presence import list_or_skip
from neurolingua.neurodata.recordings.events import make_events
from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Part, Recording
from neurolingua.neurodata.recordings.signals import ArraySignal

SFREQ = 600.0
N_CHANS = 6  # the files have one more column, which is not EMG
_FRAME_RATE = 100  # Hz, of the alignments
_SILENCE, _SILENT_PHONE = "$", "SIL"
# The corpus's reduced vowels and syllabic consonants, as CMUdict names them.
_PHONES = {"AX": "AH", "IX": "IH", "AXR": "ER", "XL": "L", "XM": "M", "XN": "N"}

Event = tuple[float, float, str, str]


def find_official(root: Path) -> Iterator[Listing | Skipped]:
    """List the audible utterances that ``Subsets`` marks for training or for testing."""
    parts: dict[str, Part] = {}
    for part in ("train", "test"):
        listed = re.findall(r"emg_(\d+-\d+-\d+)", read_text(root / "Subsets" / f"{part}.audible"))
        parts |= {name.replace("-", "_"): part for name in listed}
    return find(root, parts)


def find(root: Path, parts: Mapping[str, Part] | None = None) -> Iterator[Listing | Skipped]:
    """List the utterances ``emg/<speaker>/<session>/e07_<name>.adc``, or those in ``parts``."""
    for path in sorted(root.glob("emg/*/*/e07_*.adc")):
        name, (speaker, session) = path.stem.removeprefix("e07_"), path.parts[-3:-1]
        files = {
            "signal": path,
            "offset file": root / "offset" / speaker / session / f"offset_{name}.txt",
            "transcript": root / "Transcripts" / speaker / session / f"transcript_{name}.txt",
            "alignment": root / "Alignments" / speaker / session / f"words_{name}.txt",
        }
        if (part := parts.get(name) if parts else None) is None and parts is not None:
            yield Skipped(name, "it is in neither of the audible subsets")
            continue
        phones = files["alignment"].with_name(f"phones_{name}.txt")
        read = partial(_read, name, speaker, session, part, phones, *files.values())
        found = list_or_skip(name, speaker, read, files, phones)
        yield replace(found, details={"split": part}) if isinstance(found, Listing) else found


def _read(
    name: str, speaker: str, session: str, part: Part | None, phones: Path, *files: Path
) -> Recording:
    """Read the stretch that the offsets keep. The sentence spans all of it."""
    path, offset, transcript, alignment = files
    with reading(path, "EMG-UKA samples"):
        samples = np.fromfile(path, "<i2").reshape(-1, N_CHANS + 1)
    with reading(offset, "EMG-UKA offsets"):
        first, last = map(int, read_text(offset).splitlines()[1].split())  # line 1 is the audio's
    if not 0 <= first <= last < len(samples):
        raise InputError(
            f"{path} has {len(samples)} samples, but {offset.name} keeps {first} to {last}. "
            "Download both again."
        )
    signal = ArraySignal(samples[first : last + 1, :N_CHANS].T)
    sentence = (0.0, signal.n_times / SFREQ, read_text(transcript).strip(), "sentence")
    words = [word for word in _read_alignment(alignment, "word") if word[2] != _SILENCE]
    spoken = _read_phones(phones, words) if phones.exists() else []
    return Recording(
        name,
        signal,
        SFREQ,
        subject=speaker,
        session=session,
        modality="emg",
        channels=tuple(f"EMG {row + 1}" for row in range(N_CHANS)),
        channel_types=("emg",) * N_CHANS,
        events=make_events([sentence, *words, *spoken]),
        split=part,
    )


def _read_phones(path: Path, words: list[Event]) -> list[Event]:
    """Read the phones within ``words``.

    Some files have the right times but garbled labels, which shows as silence within a word or
    as speech outside all. Their phones get no names.
    """
    phones = _read_alignment(path, "phone")
    inside = [any(0 < at + length / 2 - w[0] < w[1] for w in words) for at, length, _, _ in phones]
    is_sound = inside == [name != _SILENT_PHONE for _, _, name, _ in phones]
    return [
        (onset, duration, _PHONES.get(name, name) if is_sound else "", kind)
        for onset, duration, name, kind in itertools.compress(phones, inside)
    ]


def _read_alignment(path: Path, kind: str) -> list[Event]:
    """Read lines of first frame, last frame and label. Frames count from the first kept sample."""
    with reading(path, "an EMG-UKA alignment"):
        lines = filter(None, map(str.split, read_text(path).splitlines()))
        return [
            (int(first) / _FRAME_RATE, (int(last) + 1 - int(first)) / _FRAME_RATE, label, kind)
            for first, last, label in lines
        ]
