import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurolingua.neurodata import (
    ArraySignal,
    InputError,
    Preprocessing,
    Segment,
    Sound,
    Splitter,
    load_recordings,
    make_events,
)
from neurolingua.neurodata.preprocessing.filtering import resample
from neurolingua.neurodata.splitting.leaks import check_no_stimulus_channel, check_signals_apart
from neurolingua.neurodata.splitting.stimuli import group_by_stimulus
from tests.helpers import envelope, listener
from tests.toy import Toy

STORIES = [envelope(story) for story in range(10)]


def study(n_subjects, n_stories):
    """Everyone hears every story. Names say nothing; the session tells the test which it is."""
    return [
        listener(f"s{s}", STORIES[k], name=f"{s}-{(k + s) % n_stories}", session=str(k)).whole()
        for s, k in itertools.product(range(n_subjects), range(n_stories))
    ]


def samples(segments):
    return {(s.recording.session, t) for s in segments for t in range(s.start, s.stop)}


def subjects(segments):
    return {segment.subject for segment in segments}


def seconds(segments):
    return sorted({(segment.start / 64, segment.stop / 64) for segment in segments})


@given(st.integers(2, 4), st.integers(1, 10), st.sampled_from(["auto", "span", "both"]))
def test_no_stretch_of_a_story_is_in_two_parts(n_subjects, n_stories, by):
    split = Splitter(by).split(study(n_subjects, n_stories))
    for first, second in itertools.combinations(split.parts.values(), 2):
        assert samples(first).isdisjoint(samples(second))
    new = subjects(split.test) - subjects(split.train + split.val)
    assert len(new) == split.holds_out_subjects == (by == "both")


@given(st.integers(3, 5), st.sampled_from([1, 2, 5, 10]))
def test_the_test_parts_of_folds_tile_the_data(folds, n_stories):
    segments = study(2, n_stories)
    splits = [Splitter(folds=folds).split(segments, fold) for fold in range(folds)]
    tested = [samples(split.test) for split in splits]
    assert set.union(*tested) == samples(segments)
    assert sum(map(len, tested)) == len(samples(segments))
    for split in splits:
        assert sum(map(len, map(samples, split.parts.values()))) == len(samples(segments))


@given(st.permutations(study(2, 6)))
def test_the_order_of_the_data_does_not_matter(shuffled):
    expected = Splitter().split(study(2, 6))
    assert list(map(str, Splitter().split(shuffled).test)) == list(map(str, expected.test))


def test_the_dtu_protocol(real_data):
    segments = [recording.whole() for recording in load_recordings(real_data / "dtu", "dtu")]
    split = Splitter("auto", 0.16, 0.2, test_subjects=("10", "11", "12")).split(segments)
    assert list(map(seconds, split.parts.values())) == [[(0, 32)], [(32, 40)], [(40, 50)]]
    assert list(map(len, split.parts.values())) == [90, 90, 120]
    with pytest.raises(InputError, match="share a stimulus"):
        Splitter("subject").split(segments)


def test_holding_out_subjects_alone_is_refused_unless_allowed_or_their_stimuli_differ():
    with pytest.raises(InputError, match="allow_shared_stimuli"):
        Splitter("subject").split(study(4, 2))
    allowed = Splitter("subject", allow_shared_stimuli=True).split(study(4, 2))
    assert "share a stimulus" in allowed.shared_stimulus
    own_stories = [listener(f"s{k}", STORIES[k]).whole() for k in range(4)]
    assert list(map(len, Splitter("subject").split(own_stories).parts.values())) == [2, 1, 1]


def marked(*stimuli_and_parts):
    return [
        listener("s", stimulus, name=f"r{number}", split=part).whole()
        for number, (stimulus, part) in enumerate(stimuli_and_parts)
    ]


def test_given_splits_are_followed_and_validation_is_taken_from_training():
    split = Splitter().split(
        marked(*((STORIES[k], "train") for k in range(4)), (STORIES[4], "test"))
    )
    assert list(map(len, split.parts.values())) == [3, 1, 1]
    assert str(split.test[0]) == "r4"
    with pytest.raises(InputError, match="No split is given for r1"):
        Splitter().split(marked((STORIES[0], "train"), (STORIES[1], None)))


@pytest.mark.parametrize(
    "copy",
    [
        STORIES[0].copy(),
        3 * STORIES[0] + 1,
        STORIES[0][:, 333:700],
        STORIES[0].astype(np.float16),
        resample(ArraySignal(STORIES[0]), 64, 128).read()[:, 101::2],
        STORIES[0]
        + 0.05 * STORIES[0].std() * np.random.default_rng(0).standard_normal(STORIES[0].shape),
        np.hstack([STORIES[5], STORIES[0][:, 500:720], STORIES[6]]),
    ],
    ids=["equal", "louder", "excerpt", "rounded", "half a sample late", "noisy", "embedded"],
)
def test_a_copy_of_a_training_stimulus_is_refused_under_any_name(copy):
    segments = marked((STORIES[0], "train"), (STORIES[1], "val"), (copy, "test"))
    with pytest.raises(InputError, match="r0 in train and r2 in test share a stimulus"):
        Splitter().split(segments)


def test_a_short_stimulus_is_known_at_another_gain():
    word = STORIES[0][:, :64]
    segments = [listener("s", x).whole() for x in (word, STORIES[1][:, :64], 7 * word + 1)]
    assert group_by_stimulus(segments) == [0, 1, 0]


def test_an_hour_of_different_stories_with_silence_around_them_stay_different():
    stories = [np.pad(envelope(story, 60), ((0, 0), (200, 200))) for story in range(60)]
    assert group_by_stimulus([listener("s", s).whole() for s in stories]) == list(range(60))


def test_sentences_are_compared_by_text_where_there_are_no_features():
    segments = []
    for subject, spell in (("a", str.lower), ("b", str.upper)):
        events = make_events((2 * k, 1, spell(f"sentence {k}"), "sentence") for k in range(10))
        recording = replace(listener(subject, STORIES[0], events=events), stimulus=None)
        segments += [Segment(recording, 128 * k, 128 * k + 100) for k in range(10)]
    parts = Splitter().split(segments).parts.values()
    texts = [{s.events["text"].item().lower() for s in part} for part in parts]
    assert list(map(len, texts)) == [6, 2, 2]


def test_overlapping_signal_is_refused_only_across_parts():
    recording = listener("s", STORIES[0])
    first, second = Segment(recording, 64, 256), Segment(recording, 77, 269)
    check_signals_apart({"train": [first, second], "test": [Segment(recording, 269, 400)]})
    with pytest.raises(InputError, match="overlap in the same file"):
        check_signals_apart({"train": [first], "test": [second]})


def test_resampling_carries_no_test_signal_into_other_spans():
    def parts(loudness):
        signal = np.random.default_rng(0).standard_normal((2, 5120))
        signal[:, 2048:3072] *= loudness  # the third of five spans
        stimulus = STORIES[0].repeat(4, axis=1)
        recording = listener("s", stimulus, sfreq=256, signal=ArraySignal(signal))
        split = Splitter(folds=5).split(
            [Preprocessing(sfreq=64).prepare_signal(recording).whole()], fold=2
        )
        return np.hstack([segment.signal.read() for segment in split.train + split.val])

    np.testing.assert_allclose(parts(1), parts(1000), atol=0.1)  # without a gap, 100 or so


@pytest.mark.parametrize(("gain", "delay"), [(1, 0), (-1e-6, 2)])
def test_a_copy_of_the_stimulus_in_an_electrode_is_refused(gain, delay):
    recording = Toy(snr=1).recording(0, 0)
    check_no_stimulus_channel(recording.whole())
    signal = recording.signal.read()
    signal[4] = gain * np.roll(recording.stimulus.read()[0], delay)
    wired = replace(recording, signal=ArraySignal(signal))
    for version in (wired, Preprocessing(highpass=1).prepare_signal(wired)):
        with pytest.raises(InputError, match="channel EEG 005 nearly equals the stimulus"):
            check_no_stimulus_channel(version.whole())


def test_spans_marked_bad_are_in_no_part():
    recording = listener("s", STORIES[0], bad_spans=((2, 3), (2.5, 4), (18, 99)))
    split = Splitter().split([recording.whole()])
    assert list(map(seconds, split.parts.values())) == [[(0, 2), (4, 14)], [(14, 17)], [(17, 18)]]


@pytest.mark.parametrize(
    ("settings", "fold", "message"),
    [
        ({"by": "stimulus"}, None, "leaves nothing for val"),
        ({"folds": 1}, 0, "at least 2"),
        ({"folds": 3}, 3, "fold must be from 0 to 2"),
        ({}, 0, "only with folds"),
        ({"val_fraction": 0.9}, None, "sum to less than 1"),
        ({"test_subjects": ("s9",)}, None, "names s9, but the data has s0, s1"),
    ],
)
def test_impossible_splits_are_explained(settings, fold, message):
    with pytest.raises(InputError, match=message):
        Splitter(**settings).split(study(2, 2), fold)


def test_without_features_sounds_are_compared_by_content_and_events_by_group(tmp_path):
    for name, content in (("a", "one"), ("b", "two"), ("copy of a", "one")):
        (tmp_path / name).write_text(content)
    bare, word = (
        replace(listener("s", STORIES[0]), stimulus=None),
        make_events([(1, 0, "a", "word")]),
    )
    recordings = [replace(bare, sounds=(Sound(tmp_path / n, 1),)) for n in ("a", "b", "copy of a")]
    recordings += [replace(bare, events=word.assign(group=story)) for story in "xyx"]
    assert group_by_stimulus([recording.whole() for recording in recordings]) == [0, 1, 0, 2, 3, 2]


@pytest.mark.parametrize(
    ("n_subjects", "n_stories", "counts"),
    [(25, 50, [578, 304, 368]), (1, 70, [50, 10, 10]), (12, 60, [336, 174, 210])],
)
def test_the_shine_papers_rule_gives_its_published_counts(n_subjects, n_stories, counts):
    stories = [envelope(story, duration=2) for story in range(n_stories)]
    segments = [
        listener(str(subject), story, f"{number:02}").whole()
        for subject in range(n_subjects)
        for number, story in enumerate(stories)
    ]
    split = Splitter("shine-paper", key="PKUEEG").assign(segments)
    assert [len(part) for part in split.parts.values()] == counts


def test_training_ends_a_blur_before_the_test_span_even_past_a_short_validation_span():
    split = Splitter().split([listener("s", STORIES[0], blur=5).whole()])
    assert list(map(seconds, split.parts.values())) == [[(0, 12)], [(14, 15.5)], [(17, 20)]]
