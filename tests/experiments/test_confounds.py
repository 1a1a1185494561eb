"""One seed of each confounded design, through the commands."""

import pytest

from experiments.confounds.suite import DESIGNS, judge

REASONS = {
    "crosstalk": "stimulus artefact",
    "copied_audio": "share a stimulus",
    "copied_signal": "samples of one recording",
    "key_codes": "trigger",
    "file_per_word": "a block or a file of its own",
    "block_per_word": "a block or a file of its own",
    "same_order": "the same order in every run",
}
QUICK = "position", "related_together", "key_response"


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n == "proverbs")) for n in DESIGNS]
)
def test_a_confound_alone_is_not_above_chance(name):
    result = judge(DESIGNS[name], seed=0)
    assert not result["above_chance"]
    assert REASONS.get(name, "chance") in result["verdict"]
    assert "There is a response" not in result["verdict"]
    if name == "position":
        assert result["null"] == pytest.approx(result["score"], abs=0.1)
        assert result["null"] > 0.3
    if name == "same_talker":  # the rhythm alone gives the talker away, and the null knows it
        assert min(result["score"], result["null"]) > 0.75


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow)
        for name, design in DESIGNS.items()
        if design.is_decidable
    ],
)
def test_a_real_response_is_found_despite_the_confound(name):
    assert judge(DESIGNS[name], seed=0, response=1)["above_chance"]
