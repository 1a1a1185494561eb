"""Recalibration without labels, on typists whose channels have drifted."""

import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from rapidfuzz.distance import Levenshtein

from neurolingua.brain2text import Decoded, Recalibrator, load
from neurolingua.brain2text.data.examples import scramble
from neurolingua.brain2text.decoding.layer_training import LayerTrainer
from tests.brain2text.test_phones import speak
from tests.brain2text.typists import LETTERS, SFREQ, sentences, typing, write_source

CAUSAL = Path(__file__).parent / "format2" / "causal"
SPOKEN, SCORED = sentences(60, seed=5)[:35], sentences(60, seed=5)[35:]


def drifted(texts, seed=1, leak=0.65):
    """Each key also lights the next channel."""
    signal, events = typing(texts, seed)
    return signal + leak * np.roll(signal, 1, axis=0), events


def spans(events):
    return [event[:2] for event in events if event[3] == "sentence"]


def word_errors(found, texts=SCORED):
    return Levenshtein.distance(str(found).split(), " ".join(texts).split())


def errors(decoder, subject="01", leak=0.65):
    signal, events = drifted(SCORED, 2, leak)
    return word_errors(decoder(signal, SFREQ, subject=subject, segments=spans(events)))


def same_layer(first, second, subject="01"):
    return all(map(torch.equal, first.input_layer(subject), second.input_layer(subject)))


@pytest.fixture(scope="module")
def causal():
    return load(CAUSAL)


@pytest.fixture
def file(tmp_path):
    np.save(path := tmp_path / "day2.npy", drifted(SPOKEN)[0])
    return path, "--sfreq", SFREQ


def test_a_new_subject_is_saved_and_all_others_stay(run, brain2text, tmp_path):
    source = write_source(tmp_path / "data", {"03": drifted(SPOKEN)})
    (tmp_path / "data" / "events00.tsv").write_text("onset\tduration\ttext\n1\t1\tunread\n")
    stored = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    arguments = "adapt", run, source, "--manifest", "--subject", "03", "--out", tmp_path / "new"
    brain2text(*arguments)
    assert stored == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["model.ckpt"]
    old, new = load(run), load(tmp_path / "new")
    assert errors(new, "03") < errors(old, None) / 2
    assert all(same_layer(old, new, subject) for subject in (None, *old.subjects))
    assert "is taken" in brain2text(*arguments, status=2).err
    assert "is taken" in brain2text(*arguments[:-1], run, status=2).err


def test_decode_adapts_to_its_file(causal, brain2text, file):
    after = brain2text("decode", CAUSAL, *file, "--subject", "01", "--adapt").out
    assert word_errors(after, SPOKEN) < word_errors(causal(file[0], SFREQ, subject="01"), SPOKEN)


def test_phones_adapt_to_a_session_of_single_utterances(fit, tmp_path):
    source = speak(tmp_path, texts := sentences(50))
    phonemes = "--data.units", "phonemes", "--data.lexicon", tmp_path / "lexicon.txt"
    old = load(fit(source, *phonemes, "--model.encoder.n_layers=0", "--trainer.max_epochs=8")[0])
    signals = [np.load(path) for path in sorted(tmp_path.glob("recording*.npy"))]
    signals = [1000 * (signal + 0.7 * np.roll(signal, 1, axis=0)) for signal in signals]
    old.adapt(signals[:30], "02", sfreq=SFREQ).save(tmp_path / "new")
    new = load(tmp_path / "new")
    before, after = (
        word_errors(" ".join(str(one(x, SFREQ, subject=name)) for x in signals[30:]), texts[30:])
        for one, name in ((old, None), (new, "02"))
    )
    assert after < before
    gains = [np.median(one.for_subject(s).scales[s][1]) for one, s in ((old, "01"), (new, "02"))]
    assert 1000 < gains[0] / gains[1] < 2000


def test_what_a_stream_saves_is_decoded_and_exported(causal, brain2text, file, tmp_path):
    onnx = pytest.importorskip("onnx")
    arguments = "stream", CAUSAL, *file, "--subject", "01", "--save", tmp_path / "new"
    assert "Add --adapt" in brain2text(*arguments, status=2).err
    assert "updates: 0" not in brain2text(*arguments, "--adapt").err
    assert errors(new := load(tmp_path / "new")) < errors(causal) / 2
    brain2text("export", tmp_path / "new", "--subject", "01", "--out", tmp_path / "new.onnx")
    weights = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "new.onnx").graph.initializer)
    assert any(np.array_equal(each, new.input_layer("01")[0]) for each in weights)


def test_learning_holds_up_no_samples(causal, monkeypatch):
    is_pushed, improve = threading.Event(), LayerTrainer.improve
    monkeypatch.setattr(LayerTrainer, "improve", lambda *a: is_pushed.wait(60) and improve(*a))
    stream, recalibrator = causal.stream(SFREQ, subject="01"), Recalibrator(causal, "01")
    recalibrator.follow(stream)
    update = stream.push(drifted(SPOKEN[:14])[0])
    assert not recalibrator.n_updates
    is_pushed.set()
    assert len(update.sentences + stream.finish().sentences) == 14
    assert recalibrator.n_updates == 1


@pytest.mark.parametrize("subject", ["01", "new"])
def test_rest_and_noise_change_nothing(causal, subject):
    rng, (signal, _) = np.random.default_rng(0), typing(SPOKEN[:15])
    useless = np.hstack([rng.normal(size=signal.shape), scramble(signal, rng)])
    segments = [(at, 2) for at in range(0, useless.shape[1] // SFREQ - 2, 3)]
    assert not Recalibrator(causal, subject).fit(useless, sfreq=SFREQ, segments=segments).n_updates
    recalibrator = Recalibrator(causal, subject)
    recalibrator.follow(stream := recalibrator.decoder.stream(SFREQ, subject=subject), waits=True)
    stream.push(useless)
    assert not recalibrator.n_updates


def test_a_run_of_wrong_guesses_does_no_harm(causal):
    """The typist writes what the language model has never met, and so miscorrects."""
    rng = np.random.default_rng(0)
    nonsense = [" ".join(map("".join, rng.choice([*LETTERS], (4, 3)))) for _ in range(30)]
    signal, events = typing(nonsense)
    assert word_errors(causal(signal, SFREQ, subject="01", segments=spans(events)), nonsense) > 30
    adapted = causal.adapt(signal, "01", sfreq=SFREQ, segments=spans(events))
    assert errors(adapted, leak=0) <= errors(causal, leak=0)


def test_sure_guesses_that_the_signal_contradicts_do_no_harm(causal):
    stream, recalibrator = causal.stream(SFREQ, subject="01"), Recalibrator(causal, "01")
    recalibrator.follow(stream, waits=True)
    learn, wrong = stream.on_sentence.pop(), iter(SCORED)
    stream.on_sentence.append(lambda _, signal: learn(Decoded(next(wrong), 0.99, False), signal))
    stream.push(typing(SPOKEN[:22])[0])
    assert errors(recalibrator.decoder, leak=0) <= errors(causal, leak=0)
