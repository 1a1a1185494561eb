"""ONNX files, in onnxruntime, against the encoders that they come from."""

import json
import re
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

from neurolingua.brain2text import Architecture, load
from neurolingua.brain2text.data.batches import Inputs
from neurolingua.brain2text.data.examples import scale_recording
from neurolingua.brain2text.decoding.decoder import ENCODERS
from neurolingua.brain2text.decoding.export import to_onnx
from tests.brain2text.typists import CHANNELS, SFREQ, typing
from tests.helpers import ROOT

STORED = ROOT / "tests/brain2text"


def check(model, decoder, subject):
    """Compare at several lengths, and in chunks of any size if the encoder is causal."""
    session, rng = onnxruntime.InferenceSession(model), np.random.default_rng(0)
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    for n_times in 3, 17, 64, 333, 1201:
        signal = rng.standard_normal((1, len(CHANNELS), n_times), np.float32)
        presses = np.sort(rng.uniform(0, n_times, (1, 1 + n_times // 30))).astype(np.float32)
        inputs = Inputs(*map(torch.tensor, (signal.mT, [n_times], [subject], presses)))
        expected = decoder.run(inputs, lambda encoded: encoded.log_probs()[0])
        if about["kind"] != "causal":
            feed = {"signal": signal} | ({"presses": presses} if decoder.needs_presses else {})
            found = session.run(None, feed)[0][0]
        elif n_times > 3:
            state, frames = np.zeros(session.get_inputs()[1].shape, np.float32), []
            signal = np.pad(signal, ((0, 0), (0, 0), (0, about["flush"])))
            for chunk in np.split(signal, np.unique([1, 2, *rng.integers(1, n_times, 9)]), axis=2):
                log_probs, state = session.run(None, {"signal": chunk, "state": state})
                frames.append(log_probs[0])
            found = np.vstack(frames)
        else:
            continue
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-6)
    return about


@pytest.mark.parametrize("name", ["format1", "format2/causal", "format2/llm"])
def test_stored_runs_export(name, brain2text, tmp_path, monkeypatch):
    out = tmp_path / "new/model.onnx"
    brain2text("export", STORED / name, "--subject", "01", "--out", out)  # needs no base LLM
    monkeypatch.chdir(STORED / name)
    decoder = load(".")
    about = check(out, decoder, decoder.input_spec.subjects.index("01"))
    assert about["labels"][0] == ""
    assert (about["channels"], about["preprocessing"]["sfreq"]) == ([*CHANNELS], SFREQ)
    assert "--overwrite" in brain2text("export", ".", "--out", out, status=2).err
    assert "no subject" in brain2text("export", ".", "--subject=x", "--out=x.onnx", status=2).err


@pytest.mark.parametrize(
    ("kind", "n_layers", "frame_rate"),
    [*((kind, 2, None) for kind in ENCODERS), ("asynchronous", 0, 100), ("causal", 0, 100)],
)
def test_every_kind_of_encoder_exports(kind, n_layers, frame_rate):
    torch.manual_seed(0)
    sizes = {"labels_per_frame": 2, "virtual_channels": 4, "projection": 8}
    shape = Architecture(kind, 8, 16, n_layers, frame_rate=frame_rate, **sizes)
    encoder = ENCODERS[kind](len(CHANNELS), 2, 9, 100, shape).eval()
    for weights in encoder.parameters():  # ones and zeros would hide mistakes
        weights.data += 0.1 * torch.randn_like(weights)
    decoder = replace(load(STORED / "format1"), network=encoder)
    check(to_onnx(decoder), decoder, -1)


def test_the_documented_loop_reads_a_sentence(tmp_path):
    decoder, signal = load(STORED / "format2/causal"), typing(["ten bee tab"])[0]
    (tmp_path / "model.onnx").write_bytes(to_onnx(decoder, "01"))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)
    exec("".join(blocks), names := {})
    with decoder.input_spec.opened(decoder.open(signal, SFREQ)) as recording:
        expected = scale_recording(recording, decoder.input_spec.preprocessing).read()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    signal = names["preprocess"](session, signal, SFREQ)
    np.testing.assert_allclose(signal, expected, atol=1e-5)
    text = "".join(names["transcribe"](tmp_path / "model.onnx", np.array_split(signal, 31, axis=1)))
    inputs = Inputs(*map(torch.tensor, (signal.T[None], [signal.shape[1]], [0])))
    assert text.split() == decoder.run(inputs, decoder.guess)[0].split() != []
