"""EMG-UKA: six channels of facial muscle activity while people read English sentences.

Recorded by Wand, Janke and Schultz (2014).
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.io.tables import read_text
from neurolingua.neurodata.readers._presence import list_or_skip
from neurolingua.neurodata.recordings.events import make_events
from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal

SFREQ = 600.0
N_CHANS = 6  # the files have one more column, which is not EMG
_FRAME_RATE = 100  # Hz, of the alignments
_SILENCE = "$"


def find(root: Path) -> Iterator[Listing | Skipped]:
    """List the utterances ``emg/<speaker>/<session>/e07_<name>.adc`` in ``root``."""
    for path in sorted(root.glob("emg/*/*/e07_*.adc")):
        name, (speaker, session) = path.stem.removeprefix("e07_"), path.parts[-3:-1]
        files = {
            "signal": path,
            "offset file": root / "offset" / speaker / session / f"offset_{name}.txt",
            "transcript": root / "Transcripts" / speaker / session / f"transcript_{name}.txt",
            "alignment": root / "Alignments" / speaker / session / f"words_{name}.txt",
        }
        read = partial(_read, name, speaker, session, *files.values())
        yield list_or_skip(name, speaker, read, files)


def _read(
    name: str, speaker: str, session: str, path: Path, offset: Path, transcript: Path, words: Path
) -> Recording:
    """Read the stretch that the offsets keep. The sentence spans all of it."""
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
    return Recording(
        name,
        signal,
        SFREQ,
        subject=speaker,
        session=session,
        modality="emg",
        channels=tuple(f"EMG {row + 1}" for row in range(N_CHANS)),
        channel_types=("emg",) * N_CHANS,
        events=make_events([sentence, *_read_words(words)]),
    )


def _read_words(path: Path) -> list[tuple[float, float, str, str]]:
    """Read lines of first frame, last frame and word. Frames count from the first kept sample."""
    with reading(path, "an EMG-UKA alignment"):
        lines = filter(None, map(str.split, read_text(path).splitlines()))
        return [
            (int(first) / _FRAME_RATE, (int(last) + 1 - int(first)) / _FRAME_RATE, word, "word")
            for first, last, word in lines
            if word != _SILENCE
        ]
