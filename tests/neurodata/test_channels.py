import numpy as np
import pytest

from neurolingua.neurodata import open_recording
from neurolingua.neurodata.recordings.channels import (
    common_channels,
    match_channels,
    pair_channels,
    with_auxiliary,
)


def numbered(*names, **options):
    return open_recording(np.arange(len(names))[:, None] + np.zeros(100), 10, names, **options)


@pytest.mark.parametrize(
    "extras",
    [
        ("COUNTER", "INTERPOLATED", "TIME_STAMP_s", "GYROX", "RAW_CQ", "CQ_AF3", "MARKER", "SYNC"),
        ("EEG.Counter", "Timestamp", "POW.AF3.Theta", "MOT.Q0", "EEG.Battery", "EQ.OVERALL"),
        ("Sample Index", "Accel Channel 0", "ACC_X", "x_dir", "Right AUX", "EEG EKG1-REF"),
    ],
)
def test_what_headsets_add_is_left_out_and_listed(extras):
    brain = "AF3", "EEG.F7", "POz", "ACC1", "PM3", "MOTOR1"  # the last three are depth contacts
    recording = numbered(*brain, *extras)
    assert (recording.channels, recording.dropped_channels) == (brain, extras)


def test_a_biosemi_montage_knows_its_pins():
    pins, sites = (numbered(*own, montage="biosemi64") for own in (["B16", "A1"], ["Cz", "Fp1"]))
    np.testing.assert_array_equal(pins.positions, sites.positions)


def test_emg_keeps_its_muscles_but_no_clock_or_microphone():
    recording = numbered("EMG1", "EXG2", "Masseter", "COUNTER", "Mic", modality="emg")
    assert recording.channels == ("EMG1", "EXG2", "Masseter")


def test_two_names_for_a_site_are_one_channel_with_its_position():
    new = numbered("Fp1", "T7", "P8", montage="biosemi64")
    old = numbered("T6", "EEG FP1-REF", "EEG T3-LE", montage="biosemi64")
    assert common_channels([new, old]) == new.channels
    matched = match_channels(old, new.channels, 3)
    assert matched.signal.read()[:, 0].tolist() == [1, 2, 0]
    np.testing.assert_array_equal(matched.positions, new.positions)
    assert pair_channels(["MLC11"], ["MLC12-606", "MLC11-606"]) == {"MLC11": "MLC11-606"}


def test_different_contacts_and_derivations_stay_apart():
    long, short = (numbered(*(f"T{n + 1}" for n in range(count))) for count in (8, 6))
    assert common_channels([long, short]) == common_channels([short, long]) == short.channels
    assert pair_channels(["Fp1", "A1"], ["Fp1-F7", "A1-100", "A1-200"]) == {}


def test_auxiliary_channels_can_be_taken_back():
    recording = numbered("EXG1", "Cz", "EXG2", "Status").crop(2, 5)
    restored = with_auxiliary(recording, ["exg2", "Cz", "Oz"])
    assert restored.channels == ("Cz", "EXG2")
    np.testing.assert_array_equal(restored.signal.read(), [[1] * 30, [2] * 30])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("channels.tsv", "name\ttype\tunits\nFz\tEEG\tuV\nEEG 2\tEEG\tuV\n"),
        ("sheet.csv", "Our cap;\nNumber;Label\n1;Fz\n2;EEG 2\n"),
        ("sheet.csv", "Channel\nFz\nEEG 2\n"),
        ("sheet.csv", '"Fz",\n"EEG 2",\n'),
    ],
)
def test_names_come_from_a_tables_column(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert open_recording(np.ones((2, 100)), 10, tmp_path / name).channels == ("Fz", "EEG 2")
