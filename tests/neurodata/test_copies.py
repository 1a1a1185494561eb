"""Copies of signal and of short sounds are found by content, and jingles join no stories."""

from dataclasses import replace

import numpy as np
import pytest

from neurolingua.neurodata import ArraySignal, InputError, Recording, Segment, Splitter
from neurolingua.neurodata.preprocessing import PRESETS
from neurolingua.neurodata.preprocessing.filtering import resample
from neurolingua.neurodata.splitting.signal_fingerprints import Fingerprints
from neurolingua.neurodata.splitting.stimuli import group_by_stimulus
from tests.helpers import envelope, listener


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape)


def prepared(values, sfreq=250, **fields):
    recording = Recording("r", ArraySignal(values), sfreq, **fields)
    return PRESETS["shine"].prepare_signal(recording).whole()


def found(original, other):
    """The share of ``other`` that is taken for a copy of ``original``."""
    return sum((sources >= 0).mean() for _, sources in Fingerprints.of([original]).find([other]))


CHANGES = {
    "tesla": lambda x: 1e-13 * x,
    "offset and sign": lambda x: 500 - x,
    "integers": lambda x: np.rint(1000 * x).astype(np.int16),
    "half precision": lambda x: x.astype(np.float16),
    "a scale per channel": lambda x: x * np.arange(1, len(x) + 1)[:, None],
    "another order": lambda x: x[::-1],
    "cropped": lambda x: x[:, x.shape[1] // 7 :],
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=list(CHANGES))
@pytest.mark.parametrize(
    ("n_times", "fields"),
    [
        (5000, {}),
        (140, {"sfreq": 0.5, "modality": "fmri"}),
        (140, {"sfreq": 1, "modality": "fmri", "epoch_length": 1}),
    ],
    ids=["eeg", "fmri", "table"],
)
def test_a_copy_is_found_and_other_signal_is_not(change, n_times, fields):
    values = noise(0, 24, n_times)
    original = prepared(values, **fields)
    assert found(original, prepared(change(values), **fields)) > 0.99
    assert found(original, prepared(change(noise(1, 24, n_times)), **fields)) == 0


@pytest.mark.parametrize(("length", "modality"), [(64, "eeg"), (1, "fmri")])
def test_epochs_and_rows_are_found_one_by_one_in_any_order(length, modality):
    def epochs(values):
        signal = ArraySignal(values.reshape(48, -1))
        return Recording("r", signal, 64, modality=modality, epoch_length=length).whole()

    values = noise(0, 48, 30, length)
    mixed = np.concatenate([values[:, [17, 3]], noise(1, 48, 5, length), values[:, [9]]], axis=1)
    ((_, sources),) = Fingerprints.of([epochs(values)]).find([epochs(1e6 * mixed + 3)])
    assert sources.tolist() == np.repeat([0, 0, -1, -1, -1, -1, -1, 0], length).tolist()


def test_only_the_marked_span_of_a_recording_is_found_in_its_copy():
    values = noise(0, 8, 4000)
    original, copy = (Recording("r", ArraySignal(x), 64) for x in (values, 2 * values[:, 500:]))
    ((_, sources),) = Fingerprints.of([Segment(original, 1000, 3000)]).find([copy.whole()])
    assert np.flatnonzero(sources == 0).tolist() == list(range(500, 2500))


@pytest.mark.parametrize(
    "common",
    [
        100 * np.sin(2 * np.pi * 10 * np.arange(5000) / 250),
        100 * np.tile(np.hanning(125), 40),
        100 * envelope(0).repeat(4)[:5000],
        20 * noise(2, 5000),
    ],
    ids=["hum", "an evoked response", "a response to speech", "a rough response"],
)
def test_recordings_that_differ_by_a_little_noise_are_no_copies(common):
    response = noise(3, 16, 1) * common
    assert found(*(prepared(response + noise(seed, 16, 5000)) for seed in (0, 1))) == 0


def test_one_channel_in_common_makes_no_copy():
    one, other = noise(0, 2, 8, 5000)
    other[0] = one[0]
    assert found(prepared(one), prepared(other)) == 0


CLIPS = [np.pad(envelope(story, 1.25), ((0, 0), (19, 19))) for story in range(28)]


@pytest.mark.parametrize(
    "copy",
    [
        0.5 * CLIPS[3] + 0.002 * noise(0, *CLIPS[3].shape),
        CLIPS[3][:, 30:],
        np.pad(CLIPS[3], ((0, 0), (77, 300))),
        resample(ArraySignal(CLIPS[3]), 64, 128).read()[:, 1::2],
        np.hstack([envelope(40), CLIPS[3], envelope(41)]),
    ],
    ids=["quieter", "cropped", "padded", "half a sample late", "embedded"],
)
def test_a_short_clip_is_known_among_others_with_the_same_silence(copy):
    segments = [listener("s", clip).whole() for clip in [*CLIPS, copy]]
    assert group_by_stimulus(segments) == [*range(28), 3]


def test_stories_that_share_a_jingle_are_different_and_lose_it():
    head, tail = envelope(98, 10), envelope(99, 6)
    stories = [
        np.hstack([head] * (k < 14) + [envelope(k, 40)] + [tail] * (k % 2)) for k in range(20)
    ]
    segments = [listener("s", story, f"{k:02}").whole() for k, story in enumerate(stories)]
    assert group_by_stimulus(segments) == list(range(20))
    split = Splitter().split(segments)
    assert [len(part) for part in split.parts.values()] == [14, 3, 3]
    for segment in split.train + split.val + split.test:
        first = 640 * (int(segment.recording.name) < 14)
        assert first <= segment.start <= first + 160
        assert first + 2400 <= segment.stop <= first + 2560

    copy = replace(listener("s", stories[0][:, 200:-300], "copy"), split="test")
    marked = [replace(segment.recording, split="train") for segment in segments]
    with pytest.raises(InputError, match="share a stimulus"):
        Splitter().split(recording.whole() for recording in [*marked, copy])
