"""Checkpoints of every format must keep decoding and generating as they did."""

from pathlib import Path

import numpy as np
import pytest
import torch

from neurolingua.benji import BenjiModule, load


def outputs_of(decoder):
    epochs = np.sin(np.arange(2 * 3 * 20) ** 1.3).reshape(2, 3, 20)
    voxels = np.sin(np.arange(2 * 8) ** 1.3).reshape(2, 8, 1)
    return {
        "eeg": decoder(epochs, subject="a", sfreq=20)["probability"],
        "fmri": decoder(voxels, subject="a", sfreq=1, modality="fmri")["probability"],
        "evoked": decoder.generate("bat", "a", "eeg").data,
        "voxels": decoder.generate("bat", "a", "fmri").iloc[0, 1:].to_numpy(float),
    }


@pytest.mark.parametrize("number", [1, 2])
def test_a_stored_checkpoint_decodes_and_generates_as_it_did(number):
    folder = Path(__file__).with_name(f"format{number}")
    assert torch.load(folder / "model.ckpt", weights_only=True)["format"] == number
    with np.load(folder / "expected.npz") as expected:
        for name, values in outputs_of(load(folder)).items():
            np.testing.assert_allclose(values, expected[name], atol=2e-3)
    assert BenjiModule.load_from_checkpoint(folder / "model.ckpt").hparams["width"] == 4


def test_a_stored_run_keeps_the_split_rule_and_preprocessing_of_its_release():
    model = load(Path(__file__).with_name("format2")).model
    assert not model.preprocessing.project
    assert not model.record.splits_by_time
    assert model.to_dict()["splits_by_time"] is False
