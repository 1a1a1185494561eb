import shutil

import numpy as np
import pybv
import pytest
import soundfile

from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.readers.pkueeg import CHANNELS
from neurolingua.neurodata.sources import load_recordings
from tests.neurodata.readers.bursts import (
    assert_aligned,
    bumps,
    dangle,
    found,
    place,
    responses,
    tones,
    write_table,
)

TIMES, DURATION = [1.0, 160.0, 240.0], 242  # as long as a real story, so that drift shows
CLOCKS = {"day1": (0.058, 1.000062), "day3": (0.023, 1.000027)}
NAMES = {
    "day1": ["M1", *CHANNELS, "HEO", "VEO"],
    "day3": [*(name.upper() for name in reversed(CHANNELS)), "ECG", "HEOR", "VEOU"],
}
SPEECH = Preprocessing(channels="Cz", sfreq=200, speech=True)


@pytest.fixture(scope="module")
def mp3(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "story.mp3"
    soundfile.write(path, tones(TIMES, DURATION, 8000), 8000)
    return path


def eeg(day, marker, duration, rate):
    delay, stretch = CLOCKS[day]
    cz = [name.lower() for name in NAMES[day]].index("cz")
    return responses(marker + delay + stretch * np.array(TIMES), duration, rate, 60, cz)


def stem(subject, day):
    return f"sub-{subject}/ses-{day}/eeg/sub-{subject}_ses-{day}_task-audio"


def derivative(root, subject, day, part="story01", tree="preproc_40hz"):
    return place(root / f"derivatives/{tree}/{stem(subject, day)}_desc-{part}_eeg.npz")


def write_envelope(root, story=1):
    path = root / f"derivatives/stimulus_features/envelope/envelope_100hz/{story}_envelope.npy"
    np.save(place(path), bumps(TIMES, DURATION, 100))


def touch_raw(root, subject, day):
    for suffix in ("vhdr", "vmrk", "eeg"):
        place(root / f"{stem(subject, day)}_eeg.{suffix}").touch()


def write_events(root, subject, day, onset=20):
    rows = [[1, 2, "rest", "n/a"], [onset, DURATION + 0.08, "speech", 1]]
    write_table(
        root / f"{stem(subject, day)}_events.tsv", "onset duration trial_type story_id", rows
    )


@pytest.mark.parametrize("has_audio", [True, False])
@pytest.mark.parametrize(
    ("day", "tree", "rate"),
    [("day1", "preproc_40hz", 250), ("day3", "preproc_40hz", 250), ("day3", "preproc_8hz", 128)],
)
def test_derivatives_are_corrected_for_delay_and_drift(tmp_path, mp3, day, tree, rate, has_audio):
    path = derivative(tmp_path, "02", day, tree=tree)
    np.savez(path, eeg_data=eeg(day, 0, DURATION + 0.08, rate), ch_names=NAMES[day])
    write_envelope(tmp_path)
    if has_audio:
        shutil.copy(mp3, place(tmp_path / "stimuli/audio/story-01.mp3"))
    (recording,) = load_recordings(tmp_path, "pkueeg", SPEECH)
    # A trial is put on its sound's clock, and a stored envelope on the recording's.
    assert_aligned(recording, "Cz", np.multiply(TIMES, 1 if has_audio else CLOCKS[day][1]))
    assert recording.stimulus.n_chans == (11 if has_audio else 1)

    whole = found(tmp_path, "pkueeg")[0][f"sub-02_ses-{day}_story01"].read()
    assert whole.channels == CHANNELS
    assert len(whole.dropped_channels) == 3
    assert np.isfinite(whole.positions).all()


@pytest.mark.parametrize(
    ("subject", "day", "error"), [("01", "day1", 0), ("01", "day3", 12.66), ("11", "day3", 10.443)]
)
def test_raw_sessions_are_cut_at_corrected_markers(tmp_path, mp3, subject, day, error):
    path = tmp_path / f"{stem(subject, day)}_eeg"
    pybv.write_brainvision(
        data=1e-5 * eeg(day, 4, DURATION + 6, 500),
        sfreq=500,
        ch_names=NAMES[day],
        fname_base=path.name,
        folder_out=path.parent,
        events=np.array([[100, 7]]),
    )
    write_events(tmp_path, subject, day, 4 + error)
    shutil.copy(mp3, place(tmp_path / "stimuli/audio/story-01.mp3"))
    if error:
        derivative(tmp_path, subject, day).touch()  # cut wrongly, so it must not be read
    write_table(tmp_path / f"{stem(subject, day)}_channels.tsv", "name status", [["Pz", "bad"]])
    (recording,) = load_recordings(tmp_path, "pkueeg", SPEECH)
    assert_aligned(recording, "Cz", TIMES)
    assert recording.bad_channels == ("Pz",)
    assert (recording.subject, recording.session) == (subject, day)


def test_preferences_exclusions_and_gaps(tmp_path):
    write_envelope(tmp_path)
    for subject in ("02", "03", "04"):
        touch_raw(tmp_path, subject, "day1")
        write_events(tmp_path, subject, "day1")
    for tree in ("preproc_8hz", "preproc_40hz"):
        (cleaned := derivative(tmp_path, "02", "day1", tree=tree)).touch()
    dangle(derivative(tmp_path, "03", "day1"))
    dangle(tmp_path / f"{stem('04', 'day1')}_eeg.eeg")
    touch_raw(tmp_path, "05", "day1")
    derivative(tmp_path, "02", "day1", "story02").touch()
    derivative(tmp_path, "11", "day3").touch()
    derivative(tmp_path, "25", "day3").touch()
    listings, skipped = found(tmp_path, "pkueeg")
    assert {name: item.files[0] for name, item in listings.items()} == {
        "sub-02_ses-day1_story01": cleaned,
        "sub-03_ses-day1_story01": tmp_path / f"{stem('03', 'day1')}_eeg.eeg",
    }
    assert skipped == {
        **{f"sub-0{n}_ses-day1_rest": "recorded at rest" for n in (2, 3, 4)},
        "sub-02_ses-day1_story02": "its audio or envelope is missing",
        "sub-04_ses-day1_story01": "its EEG is a link to a file that was not fetched",
        "sub-05_ses-day1": "its events table is missing",
        "sub-11_ses-day3_story01": (
            "its derivative is cut at a wrong marker, so the raw session is needed"
        ),
        "sub-25_ses-day3": "the recording failed",
    }


def test_real_events_list_the_stories_of_each_day(real_data, tmp_path):
    real = real_data / "sidecars" / "pkueeg"
    listings, skipped = found(real, "pkueeg")
    assert not listings
    assert [*skipped.values()].count("its EEG is missing") == 34

    for day in ("day1", "day3"):
        touch_raw(tmp_path, "01", day)
        events = f"{stem('01', day)}_events.tsv"
        shutil.copyfile(real / events, tmp_path / events)
    for story in range(1, 51):
        place(tmp_path / f"stimuli/audio/story-{story:02}.mp3").touch()
    assert [*found(tmp_path, "pkueeg")[0]] == [
        *(f"sub-01_ses-day1_story{story:02}" for story in range(1, 18)),
        *(f"sub-01_ses-day3_story{story}" for story in range(34, 51)),
    ]
