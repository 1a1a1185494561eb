"""Tiny checkpoints of each format, trained on `typists`, must keep decoding as they did."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from neurolingua.brain2text import Brain2TextModule, load
from tests.brain2text.typists import SFREQ, typing

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", ["format1", "format2/causal", "format2/llm"])
def test_a_stored_checkpoint_decodes_as_it_did(name, monkeypatch):
    monkeypatch.chdir(folder := HERE / name)  # an adapter names its base model, beside it
    (result,) = load(folder)(typing(["ten bee tab"])[0][:, 80:], SFREQ, subject="01")
    expected = json.loads((folder / "decoded.json").read_text())
    for key, value in asdict(result).items():
        is_text = key in ("text", "alternatives")
        assert value == (expected[key] if is_text else pytest.approx(expected[key], abs=0.01))
    assert Brain2TextModule.load_from_checkpoint("model.ckpt").decoder.sentence_decoder
