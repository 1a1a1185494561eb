import pandas as pd
import pytest

from neurolingua.neurodata import InputError
from tests.benji import people

OLD, NEW = ["T3", "T4", "T5", "T6", "Cz", "Pz"], ["T7", "T8", "P7", "P8", "Cz", "Pz"]
SPELLINGS = OLD, NEW, [f"EEG {name}-REF" for name in OLD]


def test_one_cap_has_one_encoder_however_its_sites_are_named(vectors):
    recordings = [
        recording
        for subject, names in zip("abc", SPELLINGS, strict=True)
        for recording in people.runs(subject, channels=names)
    ]
    data = people.set_up(recordings, vectors)
    assert {(t.layout.name, t.layout.n_chans) for t in data.trials["train"]} == {("eeg", 6)}

    decoder, signal = people.Fitted(data).decoder, recordings[0].signal.read()
    options = {"subject": "a", "sfreq": people.SFREQ, "events": recordings[0].events}
    expected = decoder(signal, channels=OLD, **options)
    for names in SPELLINGS[1:]:
        ranked = decoder(signal[::-1], channels=names[::-1], **options)
        pd.testing.assert_frame_equal(ranked, expected)
    with pytest.raises(InputError, match="names of training"):
        decoder(signal, channels=[*"uvwxyz"], **options)


def test_layouts_are_equal_by_their_sites_in_order(vectors):
    old, new, turned = (
        people.set_up(people.runs("a", channels=names), vectors).trials["test"][0].layout
        for names in (OLD, NEW, NEW[::-1])
    )
    assert old.equals(new)
    assert not old.equals(turned)
