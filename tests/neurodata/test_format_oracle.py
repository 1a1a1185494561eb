"""In every format that can be written, a piece equals MNE's, and an event stays on its sample."""

import mne
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from neurolingua.neurodata import open_recording
from neurolingua.neurodata.formats.triggers import read_triggers
from tests.neurodata.recorders import write_edf, write_nwb, write_xdf

NAMES = ["G0", "G1", "G2"]
N_SECONDS = 4


def export(path, digits, sfreq, marks):
    """Let MNE write the file, and read it back whole."""
    raw = mne.io.RawArray(digits * 1e-6, mne.create_info(NAMES, sfreq, "eeg"), first_samp=77)
    raw.set_annotations(mne.Annotations([at for at, _ in marks], 0, [text for _, text in marks]))
    if ".fif" in path.name:
        raw.save(path)
    else:
        raw = mne.io.RawArray(raw.get_data(), raw.info)
        # The BrainVision exporter rounds onsets down, so they get a margin.
        onsets = [at + 0.01 / sfreq for at, _ in marks]
        raw.set_annotations(mne.Annotations(onsets, 0, [text for _, text in marks])).export(path)
    return mne.io.read_raw(path, preload=True).get_data()


def mixed(path, digits, sfreq, marks):
    channels = dict(zip(NAMES, digits.reshape(3, N_SECONDS, -1), strict=True))
    others = {"ECG": np.ones((N_SECONDS, 2 * sfreq + 1)), "Pulse": np.ones((N_SECONDS, 1))}
    write_edf(path, others | channels, marks=marks)
    return mne.io.read_raw(path, include=NAMES, preload=True).get_data()


def discontinuous(path, digits, sfreq, marks):
    channels = dict(zip(NAMES, digits.reshape(3, N_SECONDS, -1), strict=True))
    write_edf(path, channels, range(5, 5 + N_SECONDS), [(at + 5, text) for at, text in marks])
    return mne.io.read_raw(path, preload=True).get_data()


def fieldtrip(path, digits, sfreq, marks):
    times = np.arange(digits.shape[1]) / sfreq
    struct = {"label": np.array(NAMES, object), "fsample": sfreq, "trial": digits, "time": times}
    savemat(path, {"data": struct})
    marks.clear()  # the format has none
    return mne.io.read_raw_fieldtrip(path, mne.create_info(NAMES, sfreq, "eeg")).get_data()


def xdf(path, digits, sfreq, marks):
    stamps = 900 + np.arange(digits.shape[1]) / sfreq
    eeg = {"name": "amp", "type": "EEG", "rate": sfreq, "stamps": stamps, "values": digits.T}
    cues = {"name": "cues", "type": "Markers", "rate": 0, "offset": 880}
    cues |= {"stamps": [at + 20 for at, _ in marks], "values": [text for _, text in marks]}
    write_xdf(path, cues, eeg | {"channels": [(name, "EEG") for name in NAMES]})
    return digits * 1e-6  # MNE reads neither XDF nor NWB


def nwb(path, digits, sfreq, marks):
    words = [(at + 3, at + 3.1, text) for at, text in marks]
    write_nwb(path, digits.T.astype("i2"), words, rate=float(sfreq), starting_time=3.0)
    return digits * 1e-6


WRITERS = {
    **dict.fromkeys(["a_raw.fif", "a_raw.fif.gz", "a.edf", "a.bdf", "a.vhdr", "a.set"], export),
    **dict.fromkeys(["mixed.edf", "mixed.bdf"], mixed),
    **dict.fromkeys(["d.edf", "d.bdf"], discontinuous),
    "a.mat": fieldtrip,
    "a.xdf": xdf,
    "a.nwb": nwb,
}
SHARES = st.floats(0, 1)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=4, derandomize=True, deadline=None, database=None)
@given(
    sfreq=st.sampled_from([100, 128, 250, 512]),
    places=st.lists(SHARES, min_size=1, max_size=4),
    pieces=st.lists(st.tuples(SHARES, SHARES, st.permutations(range(3))), min_size=3, max_size=6),
)
@example(sfreq=256, places=[0, 0.51, 1], pieces=[(0, 1, [0, 1, 2]), (0.3, 0.8, [2, 0, 1])])
def test_pieces_and_events_are_those_of_the_whole_file(
    tmp_path_factory, name, sfreq, places, pieces
):
    path, n_times = tmp_path_factory.mktemp("oracle") / name, N_SECONDS * sfreq
    digits = np.random.default_rng(sfreq).integers(-999, 999, (3, n_times)).astype(float)
    samples = sorted({round(share * (n_times - 1)) for share in places})
    marks = [(sample / sfreq, f"été{'s' * index}") for index, sample in enumerate(samples)]
    whole = WRITERS[name](path, digits, sfreq, marks)
    np.testing.assert_allclose(whole / whole.std(), digits / digits.std(), atol=1e-3)

    recording = open_recording(path)
    assert (recording.sfreq, recording.channels) == (sfreq, tuple(NAMES))
    assert (recording.signal.n_times, recording.bad_spans) == (n_times, ())
    for *shares, rows in pieces:
        start, stop = sorted(round(share * (n_times - 1)) for share in shares)
        piece = recording.signal.pick(rows[:2]).read(start, stop + 1)
        np.testing.assert_allclose(piece, whole[rows[:2], start : stop + 1], rtol=1e-6)
    assert recording.events["text"].tolist() == [text for _, text in marks]
    assert np.rint(recording.events["onset"] * sfreq).tolist() == samples[: len(marks)]
    triggers = [(round(time * sfreq), key) for time, key in read_triggers(path) if key != "trials"]
    assert triggers == [(round(at * sfreq), text) for at, text in marks]
