"""SparrKULee (Accou et al. 2024): 85 people's EEG while they listen to Dutch speech.

`find` reads the cleaned derivatives, and `find_raw` the recordings as they were made.
The official split is in time within each recording, so none is marked. Runs of speech in noise
are kept, with the clean speech as their stimulus.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.audio import read_audio
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.tables import read_table
from neurolingua.neurodata.readers._gzipped_bdf import GzippedBdf
from neurolingua.neurodata.readers._presence import first_present, lacking, list_or_skip
from neurolingua.neurodata.recordings.channels import with_montage
from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Recording, Sound
from neurolingua.neurodata.recordings.signals import NpySignal, Signal
from neurolingua.neurodata.recordings.windows import grouped

DERIVATIVE_SFREQ = 64.0
N_CHANNELS = 64
MAX_PULSE_ERROR = 0.05  # s; pulses that are paired wrongly are off by up to a second
_CUT = 2.0  # s after its last pulse, within which a recording that is cut short ends

_SPELLINGS = ("preprocessed_", "")
_RUN = r"sub-(?P<subject>[^_]+)_ses-(?P<session>[^_]+)_task-(?P<task>[^_]+)_run-\d+"
_DERIVATIVE = re.compile(rf"(?P<run>{_RUN})_desc-preproc(-audio-(?P<story>.+))?_eeg\.npy")
_RAW = re.compile(rf"(?P<run>{_RUN})_(eeg\.bdf\.gz|events\.tsv)")
_AT_REST = "recorded at rest"
_CONTROLS = ("artefact", "shifted")  # endings of the stories that the authors leave out
_A_CONTROL = "a control run, which the authors leave out"


def find(root: Path) -> Iterator[Listing | Skipped]:
    """List the derivatives, which are cleaned, aligned and at 64 Hz.

    The stimulus is the audio where that was downloaded, and else the stored envelope alone.
    The stored Mel spectrogram is never used: it has 28 bands, and ours has 10.
    """
    derivatives = root / "derivatives"
    found = (derivatives.glob(f"{spelling}eeg/sub-*/ses-*/*_eeg.npy") for spelling in _SPELLINGS)
    paths = grouped(chain(*found), lambda path: path.name)
    for run in filter(None, map(_DERIVATIVE.fullmatch, sorted(paths))):
        name, story = run["run"], run["story"]
        is_rest = run["task"] == "restingState" or not story
        if is_rest or story.endswith(_CONTROLS):
            yield Skipped(name, _AT_REST if is_rest else _A_CONTROL)
            continue
        eeg = first_present(*paths[run.string])
        stimulus = first_present(
            root / "stimuli" / "eeg" / f"{story}.npz.gz",
            *(
                derivatives / f"{spelling}stimuli" / f"{story}{joint}envelope.npy"
                for spelling in _SPELLINGS
                for joint in ("_", "_-_")  # the release's, and the ICASSP challenge's
            ),
        )
        read = partial(_read_derivative, run, eeg, stimulus)
        yield list_or_skip(name, run["subject"], read, {"EEG": eeg, "audio or envelope": stimulus})


def find_raw(root: Path) -> Iterator[Listing | Skipped]:
    """List the ``.bdf.gz`` files, whose trigger pulses give the audio's onset and drift.

    BioSemi records without a reference, so preprocess these with ``reference="average"``.
    """
    matches = ((path, _RAW.fullmatch(path.name)) for path in root.glob("sub-*/ses-*/eeg/sub-*"))
    runs = {run["run"]: (path.parent, run) for path, run in matches if run}
    for name, (folder, run) in sorted(runs.items()):
        eeg, events = folder / f"{name}_eeg.bdf.gz", folder / f"{name}_events.tsv"
        reason = _AT_REST if run["task"] == "restingState" else None
        if reason := reason or lacking({"EEG": eeg, "events table": events}):
            yield Skipped(name, reason)
            continue
        row, *others = read_table(events, required=("stim_file", "trigger_file"))
        named = row.optional("stim_file"), row.optional("trigger_file")
        if others or not all(named):
            yield Skipped(name, "its events do not name one sound and one trigger track")
            continue
        audio, track = (root / "stimuli" / str(file) for file in named)
        if audio.name.partition(".")[0].endswith(_CONTROLS):
            yield Skipped(name, _A_CONTROL)
            continue
        needed = {"EEG": eeg, "events table": events, "audio": audio, "trigger track": track}
        yield list_or_skip(name, run["subject"], partial(_read_raw, run, eeg, audio, track), needed)


def _read_derivative(run: re.Match[str], eeg: Path, stimulus: Path) -> Recording:
    recording = _recording(run, NpySignal(eeg), DERIVATIVE_SFREQ, eeg)
    if stimulus.suffix != ".npy":
        return replace(recording, sounds=(Sound(stimulus, 0.0),))
    return recording.with_stimulus(NpySignal(stimulus))


def _read_raw(run: re.Match[str], eeg: Path, audio: Path, track: Path) -> Recording:
    bdf = GzippedBdf(eeg)
    idle = 1 + np.bincount(bdf.status, minlength=256)[1:256].argmax()
    # A pulse that is already on at sample 0 is spurious, and has no rising edge here.
    received = 1 + np.flatnonzero(np.diff((bdf.status != idle).astype(np.int8)) == 1)
    pulses, rate = read_audio(track)
    sent = np.flatnonzero(np.diff((pulses > pulses.max() / 2).astype(np.int8), prepend=0) == 1)
    # A recording that stopped during the story has pulses up to its end, and lacks the others.
    is_cut = 0 < len(received) < len(sent) - 1 and bdf.n_times - received[-1] < _CUT * bdf.sfreq
    clock = _fit_clock(sent[: len(received) if is_cut else None] / rate, received / bdf.sfreq)
    if clock is None:
        raise InputError(
            f"The {len(received)} trigger pulses in {eeg} do not match the {len(sent)} in "
            f"{track.name}, so it cannot be aligned. Move it out of the folder."
        )
    recording = _recording(run, bdf.pick(range(bdf.n_chans)[:N_CHANNELS]), bdf.sfreq, eeg)
    if is_cut:
        recording = recording.with_note(f"It ends after {len(received)} of {len(sent)} pulses.")
    return replace(
        recording,
        sounds=(Sound(audio, *clock),),
        dropped_channels=bdf.channels[N_CHANNELS:],
        auxiliary=bdf.pick(range(N_CHANNELS, bdf.n_chans)),
    )


def _fit_clock(
    sent: NDArray[np.float64], received: NDArray[np.float64]
) -> tuple[float, float] | None:
    """Return the onset and stretch that join the outer pulses, one of which may be lost.

    Pulses are a second apart but for the last, which tells which end is missing.
    """
    if len(received) < 3 or len(sent) - len(received) not in (0, 1):
        return None
    fits = []
    for times in (sent[: len(received)], sent[-len(received) :]):
        stretch = float((received[-1] - received[0]) / (times[-1] - times[0]))
        onset = float(received[0] - stretch * times[0])
        fits.append((np.abs(onset + stretch * times - received).max(), onset, stretch))
    error, onset, stretch = min(fits)
    return (onset, stretch) if error < MAX_PULSE_ERROR else None


def _recording(run: re.Match[str], signal: Signal, sfreq: float, path: Path) -> Recording:
    if signal.n_chans != N_CHANNELS:
        raise InputError(f"{path} has {signal.n_chans} channels, not {N_CHANNELS}. Fetch it again.")
    recording = Recording(
        run["run"],
        signal,
        sfreq,
        subject=run["subject"],
        session=run["session"],
        modality="eeg",
        channel_types=("eeg",) * N_CHANNELS,
    )
    return with_montage(recording, "biosemi64")
