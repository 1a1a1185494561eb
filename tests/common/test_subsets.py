from collections import Counter

import pytest

from neurolingua.common.training.subsets import Subset
from neurolingua.neurodata import InputError
from neurolingua.neurodata.splitting.splits import Split
from tests.helpers import envelope, listener

CHANNELS = tuple(f"MEG{number}" for number in range(306))


@pytest.fixture(scope="module")
def split():
    stories = [envelope(story, 4) for story in range(8)]
    train = [listener(who, stories[n], str(n)).whole() for who in "abcd" for n in range(8)]
    return Split(train, train[:1], train[1:2], "")


def test_half_the_amount_keeps_more_stimuli_than_half_the_stimuli(split):
    many, few = Subset(amount=0.5).of_split(split), Subset(stimuli=0.5).of_split(split)
    for thinned in (many, few):
        assert Counter(s.subject for s in thinned.train) == dict.fromkeys("abcd", 4)
        assert (thinned.val, thinned.test) == (split.val, split.test)
    assert len({*map(str, many.train)}) > len({*map(str, few.train)}) == 4
    assert {*Subset(amount=0.25).of_split(split).train} < {*many.train}


def test_each_seed_draws_its_own_sensors_as_many_as_the_paper(monkeypatch):
    kept = [Subset(sensors=share).of_channels(CHANNELS) for share in (1, 0.75, 0.5, 0.25)]
    assert list(map(len, kept)) == [306, 230, 153, 76]
    assert {*kept[3]} < {*kept[2]}
    monkeypatch.setenv("PL_GLOBAL_SEED", "123")
    assert Subset(sensors=0.5).of_channels(CHANNELS) != kept[2]


def test_a_share_that_cannot_be_had_is_refused(split):
    with pytest.raises(InputError, match="is 4 of 32"):
        Subset(amount=0.01).of_split(split)
    with pytest.raises(InputError, match="with names"):
        Subset(sensors=0.5).of_channels(None)
    with pytest.raises(InputError, match="at most 1"):
        Subset(amount=50)
