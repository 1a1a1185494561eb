"""Designs that BENJI's null must neither pass nor fail wrongly, beyond the confounded suite."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd

from experiments.confounds.suite import DESIGNS
from neurolingua.benji.evaluation.scoring import assess
from tests.benji import people
from tests.benji.conftest import TINY
from tests.benji.people import WORDS, Fitted, run, set_up


def findings(recordings, vectors, **options):
    return assess({0: Fitted(set_up(recordings, vectors, **options)).predictions()})


def test_a_test_on_one_new_run_knows_the_order_of_the_training_runs(benji, tmp_path):
    rows = pd.read_csv(DESIGNS["same_order"].write(tmp_path, seed=0, response=0), dtype=str)
    rows[:-1].to_csv(tmp_path / "first.csv", index=False)
    rows[-1:].to_csv(tmp_path / "last.csv", index=False)
    data = "--data.source", tmp_path / "first.csv", "--data.vectors", tmp_path / "vectors.txt"
    benji("fit", *TINY, "--model.generator_epochs=0", *data, "--out", tmp_path / "run")
    printed = benji("test", tmp_path / "run", "--data.source", tmp_path / "last.csv", "--json")
    scores = json.loads(printed.out)
    assert scores["test/rank_accuracy"] > 0.65
    assert not scores["above_chance"]


def test_two_words_in_random_orders_are_independent_evidence(vectors):
    def two_blocks(subject, number):
        return run(
            subject,
            number,
            people.stream(subject, number).permutation(WORDS[:2]).repeat(4).tolist(),
        )

    assert findings(
        [two_blocks(s, n) for s in "abcdefghijkl" for n in range(5)], vectors
    ).above_chance


def test_alphabetical_tables_are_not_runs_in_one_order(vectors, tmp_path):
    def tables(words):
        for seed, part in enumerate(("train", "val", "test")):
            responses = people.voxels("a", words, seed=seed)
            yield people.table(tmp_path, "a", words, responses, split=part)

    assert findings([*tables(sorted(WORDS))], vectors).above_chance
    assert "same order in every run" in findings([*tables(WORDS[::-1])], vectors).reason


def test_a_few_lucky_trials_do_not_beat_the_null(vectors):
    recordings = [
        replace(run("a", n), split=part) for n, part in enumerate(["train"] * 3 + ["val"])
    ]
    found = findings([*recordings, run("a", 4, WORDS[:3], split="test")], vectors)
    assert found.evidence[0].score.value > 0.9
    assert np.isclose(found.evidence[0].p_value, 1 / 6, atol=0.05)
    assert "too few separate presentations" in found.reason
