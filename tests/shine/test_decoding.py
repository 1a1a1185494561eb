import json
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import mne
import numpy as np
import pytest
import torch
from scipy.signal import resample_poly

from neurolingua import shine as package
from neurolingua.neurodata import ArraySignal, InputError
from neurolingua.neurodata.recordings import signals
from neurolingua.shine.network.shine import Reconstruction
from tests.shine.conftest import CHANNELS
from tests.toy import Toy

RECORDING = Toy(duration=20, n_chans=4, snr=0.3).recording(0, story=99)
SIGNAL = RECORDING.signal.read()


@pytest.fixture(scope="module")
def decoder(run):
    return package.load(run)


def as_raw(signal, names, sfreq=64, types="eeg"):
    return mne.io.RawArray(signal, mne.create_info(names, sfreq, types), verbose="error")


def test_the_command_reconstructs_a_new_story_from_the_checkpoint_alone(shine, run, tmp_path):
    np.save(tmp_path / "new.npy", SIGNAL)
    model, out = shutil.copy(run / "model.ckpt", tmp_path), tmp_path / "pred.npy"
    printed = shine("decode", model, tmp_path / "new.npy", "--sfreq", 64, "--out", out, "--json")
    assert json.loads(printed.out)["shape"] == [11, 1280]
    assert np.corrcoef(np.load(out)[0], RECORDING.stimulus.read()[0])[0, 1] > 0.5


def test_a_test_segment_decodes_as_it_was_tested(decoder, run, source):
    saved = np.load(run / "predictions.npz")
    output = decoder(source.with_name(saved["recording"].item(0)), 64, subject=saved["subject"][0])
    np.testing.assert_allclose(output, saved["prediction"][:, : saved["n_times"][0]], atol=1e-5)


def test_order_spelling_unit_and_extra_channels_do_not_matter(decoder, tmp_path):
    expected = decoder(SIGNAL, sfreq=64)
    extra = np.vstack([SIGNAL[[2, 3, 0, 1]] * 1e-8, RECORDING.stimulus.read()[:2]])
    raw = as_raw(extra, ["MEG0111", "oz", "FP1", "Cz", "AUDIO", "T7"])
    raw.save(tmp_path / "a_raw.fif")
    for output in (decoder(raw), decoder(tmp_path / "a_raw.fif"), decoder(extra, 64, raw.ch_names)):
        np.testing.assert_allclose(output, expected, atol=1e-4)


def test_another_sampling_rate_gives_nearly_the_same(decoder):
    output = decoder(as_raw(resample_poly(SIGNAL, 125, 16, axis=1), CHANNELS, sfreq=500))
    assert np.corrcoef(output[0], decoder(SIGNAL, 64)[0])[0, 1] > 0.98


def test_epochs_are_decoded_one_by_one(decoder):
    data = np.stack(np.split(SIGNAL, 4, axis=1))
    output = decoder(mne.EpochsArray(data, mne.create_info(CHANNELS, 64, "eeg"), verbose="error"))
    np.testing.assert_allclose(output, [decoder(epoch, 64) for epoch in data], atol=1e-5)


@pytest.mark.parametrize("n_times", [2, 127, 128, 129, 1000])
def test_any_length_comes_back_whole(decoder, n_times):
    output = decoder(SIGNAL[:, :n_times], 64)
    assert output.shape == (11, n_times)
    assert np.isfinite(output).all()


def test_windows_that_disagree_leave_no_seams(decoder):
    class Offsets(package.Shine):
        def forward(self, signal):  # the input, plus an offset of 0 or 1 that flips each window
            return Reconstruction(
                *[signal[:, :1] + torch.arange(len(signal))[:, None, None] % 2] * 3
            )

    signal = np.random.default_rng(0).standard_normal((4, 9001))
    offset = (
        replace(decoder, network=Offsets(4, 1, 8)).apply_network(ArraySignal(signal)) - signal[0]
    )
    assert np.ptp(offset) == pytest.approx(1, abs=1e-3)
    assert np.abs(np.diff(offset)).max() < 0.06


def test_memory_grows_only_with_the_output(decoder, tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "BLOCK_VALUES", 2**14)

    def overhead(n_repeats):
        np.save(tmp_path / "long.npy", np.tile(SIGNAL, n_repeats))
        tracemalloc.start()
        output = decoder(tmp_path / "long.npy", sfreq=512)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - 4 * output.nbytes  # each path's output, and their blend

    assert overhead(400) < overhead(40) + 0.1 * 400 * SIGNAL.nbytes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((SIGNAL,), "does not say its sampling rate"),
        ((SIGNAL[:3], 64), "has 3 channels, not 4"),
        ((SIGNAL * np.nan, 64), "has NaN"),
        ((SIGNAL * 0, 64), "flat on every channel"),
        ((as_raw(SIGNAL, ["Fp1", "Cz", "C3", "Oz"]),), "lacks the channels MEG 0111"),
        ((as_raw(SIGNAL, CHANNELS), 128), "sampled at 64 Hz, but sfreq says 128"),
        (("nowhere.edf",), "nowhere.edf does not exist"),
    ],
)
def test_wrong_input_is_explained(decoder, arguments, message):
    with pytest.raises(InputError, match=message):
        decoder(*arguments)


def test_decode_overwrites_only_when_told_and_never_its_input(shine, run, tmp_path):
    np.save(new := tmp_path / "new.npy", SIGNAL)
    (out := tmp_path / "pred.npy").write_text("precious")
    command = "decode", run, new, "--sfreq", 64, "--out"
    assert "--overwrite" in shine(*command, out, status=2).err
    assert out.read_text() == "precious"
    assert "the input itself" in shine(*command, new, "--overwrite", status=2).err
    shine(*command, out, "--overwrite")
    assert np.load(out).shape == (11, 1280)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 99}, "has format 99.*Upgrade"),
        ({"package": "benji"}, "trained by benji"),
        ({"extra": Path("x")}, "holds more than tensors"),
    ],
)
def test_foreign_checkpoints_are_refused(run, tmp_path, changes, message):
    torch.save(torch.load(run / "model.ckpt", weights_only=True) | changes, tmp_path / "x.ckpt")
    with pytest.raises(InputError, match=message):
        package.load(tmp_path / "x.ckpt")
