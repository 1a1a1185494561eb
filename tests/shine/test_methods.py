"""The methods paragraph claims what a run did, and no more."""

import pytest

from neurolingua.shine import ShineDataModule, ShineModule
from neurolingua.shine.system import SYSTEM
from tests.helpers import envelope, simulated_rows, write_manifest

CLAIMS = "Wiener", "AdamW", "blend", "refitted", "log change", "attended", "bands", "gammatone"


@pytest.mark.parametrize(
    ("model", "options", "has_competitor", "expected"),
    [
        ({}, {}, False, {"Wiener", "AdamW", "blend", "refitted", "log change", "bands"}),
        ({"linear": False}, {"refit": False, "targets": "envelope"}, False, {"AdamW"}),
        (
            {"network": None},
            {"targets": "envelope"},
            True,
            {"Wiener", "refitted", "log change", "attended"},
        ),
    ],
)
def test_the_sentences_follow_the_settings(tmp_path, model, options, has_competitor, expected):
    rows = simulated_rows(["01"], n_features=11)
    rows = [row | {"competitor": envelope(20, 12)} for row in rows] if has_competitor else rows
    data = ShineDataModule(write_manifest(tmp_path, rows), **options)
    data.setup()
    text = " ".join(SYSTEM.describe({"model": ShineModule(**model).hparams}, data))
    assert {claim for claim in CLAIMS if claim in text} == expected
    assert f"functions to envelope and {'competitor' if has_competitor else 'mel'} " in text
