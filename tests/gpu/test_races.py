"""The races of ``make gpu-check`` keep their tensors on one device."""

from unittest import mock

import pytest
import torch

from experiments.benchmarks import step, typing_step
from experiments.tiny import write_tiny_model
from neurolingua.brain2text import Architecture


@pytest.fixture(autouse=True)
def on_the_device(monkeypatch, stand_in):
    for benchmark in (step, typing_step):
        monkeypatch.setattr(benchmark, "DEVICE", "cuda")
        monkeypatch.setattr(benchmark, "race", lambda _, __, *sides, rounds: [s() for s in sides])
        monkeypatch.setattr(benchmark, "default_precision", lambda _: "bf16-mixed")
    if stand_in:
        monkeypatch.setattr(torch.cuda, "synchronize", mock.Mock())


def test_shines_race():
    for tuned in (False, True):
        step.make_step((2, 4, 64), tuned, bf16=tuned)()


def test_brain2qwertys_race(monkeypatch, tmp_path):
    small = Architecture(conv_width=8, width=8, n_layers=1, virtual_channels=4)
    monkeypatch.setattr(typing_step, "Architecture", lambda **_: small)
    write_tiny_model(tmp_path / "llm")
    typing_step.race_steps(["the cat", "a dog"] * 4, 1, str(tmp_path / "llm"))
