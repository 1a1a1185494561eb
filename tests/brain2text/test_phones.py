import itertools
import shutil

import numpy as np
import pytest
import torch

from neurolingua.brain2text import Alphabet, Architecture, Brain2TextDataModule, load
from neurolingua.brain2text.data.batches import Batch, Inputs
from neurolingua.brain2text.data.phones import read_lexicon, read_vocabulary
from neurolingua.brain2text.data.sentences import cut_sentences
from neurolingua.brain2text.evaluation.predictions import read_predictions
from neurolingua.brain2text.network.encoder import AsynchronousEncoder
from neurolingua.brain2text.network.loss import phone_loss
from neurolingua.common.storage.configs import read_config
from neurolingua.neurodata import ArraySignal, InputError, Preprocessing, Recording, make_events
from tests.brain2text.typists import CHANNELS, SFREQ, sentences, write_events
from tests.helpers import write_manifest

SOUNDS = ["æ", "b", "ɛ", "iː", "n", "t"]  # noqa: RUF001
SPOKEN = {"ant": "045", "bat": "105", "ten": "524", "net": "425", "bee": "13", "tea": "53"}
SPOKEN |= {"ban": "104", "eat": "35", "tab": "501", "nab": "401"}
LEXICON = "".join(f"{w}\t{' '.join(SOUNDS[int(n)] for n in own)}\n" for w, own in SPOKEN.items())


@pytest.fixture
def lexicon(tmp_path):
    def read(text, encoding="utf-8"):
        (path := tmp_path / "lexicon.txt").write_text(text, encoding)
        return read_lexicon(path, Alphabet())

    return read


def pronunciations(phones):
    return {w: [" ".join(phones.name(t)) for t in phones.transcriptions(w)] for w in phones.words}


@pytest.mark.parametrize(
    "text",
    [
        ";;; CMUdict\nWE'LL  W IY1 L\nWELL  W EH1 L\nA  AH0\nA(1)  EY1\nA(2)  AH1\nA.M.  EY1 M\n",
        "Word\tPronunciation\nwell W EH L |\nwe'll W IY L |\na AH |\na EY |\n",
        "we'll W IY1 L # short\r\nwell W EH1 L\r\n\r\na AH0\r\na(2) EY1\r\n",
        "!SIL 1.0 SIL\n<unk> 1.0 SPN\nwell 1.0 W_B EH1_I L_E\nwe'll 1 W IY L\na .9 AH\na 1e-3 EY",
        "well\t0.99\t0.1\t1.2\t0.9\tW EH L\nwe'll\tW IY L\n[noise]\tspn\na\tAH\na\tEY\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_lexicons_of_each_format_agree(lexicon, text, encoding):
    phones = lexicon(text, encoding)
    assert pronunciations(phones) == {"well": ["W EH L", "W IY L"], "a": ["AH", "EY"]}
    assert phones.names == ("AH", "EH", "EY", "IY", "L", "W")


def test_tones_and_digits_are_phones(lexicon):
    assert pronunciations(lexicon("ma m a3\noeuf 9 f\n")) == {"ma": ["m a3"], "oeuf": ["9 f"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("cat K AE T\ndog\n", "line 2: 'dog' has no phones"), ("cat,K AE T\n", "for 0 words")],
)
def test_a_bad_lexicon_is_refused(lexicon, text, cause):
    with pytest.raises(InputError, match=cause):
        lexicon(text)


def test_cmudict_and_a_vocabulary():
    phones = read_lexicon(None, Alphabet()).with_common(["two to to", "go"])
    assert len(phones.names) == 39
    assert [phones.labels[label] for label in phones.encode("a")] == ["AH.1", "AH.2"]
    assert phones.collapse(phones.encode("goat too").repeat(2)) == "go to"
    assert read_vocabulary(["Don't", "GO", "go"], phones) == ("dont", "go")
    with pytest.raises(InputError, match=r"without a pronunciation: xqzt\."):
        read_vocabulary(["go", "xqzt"], phones)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("kaldi.txt", "<eps> 0\nYES 1\nNO 2\n#0 3\n<s> 4\n"),
        ("notes.txt", "# two answers\nyes\nno # the other\n"),
        ("counts.txt", "word\tcount\nyes\t9\nno\t7\n"),
        ("sheet.csv", "Word\r\nyes\r\nno\r\n"),
        ("sheet.csv", "Our list;;\ncount;word;remarks\n1e3;yes;checked\nn/a;no;\n"),
    ],
)
def test_only_a_files_words_enter_the_vocabulary(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_vocabulary(tmp_path / name, Alphabet()) == ("yes", "no")


def test_a_configs_vocabulary_is_text(tmp_path):
    (path := tmp_path / "answers.yaml").write_text("data: {vocabulary: [yes, no, off, null]}")
    assert read_config(path)["data"]["vocabulary"] == ["yes", "no", "off", "null"]


WORDS = [(1.0, 0.2, "A", "word"), (1.4, 0.4, "bee", "word")]
TIMES = [(1.0, 0.2), (1.4, 0.1), (1.5, 0.3)]


@pytest.mark.parametrize(
    ("words", "names", "first", "samples"),
    [
        (WORDS, [], "AH", [105, 115, 130, 145, 155, 165, 175]),
        (WORDS, ["EY1", "B", "IY0"], "EY", [105, 115, 130, 142.5, 147.5, 157.5, 172.5]),
        (WORDS, ["", "ʃʃʃʃʃ", "ʒʒʒʒʒ"], "AH", [105, 115, 130, 142.5, 147.5, 157.5, 172.5]),
        ([], ["EY1", "B", "IY0"], "EY", [105, 115, 130, 142.5, 147.5, 157.5, 172.5]),
        ([], [], "AH", None),
    ],
)
def test_events_time_the_lexicons_phones(lexicon, words, names, first, samples):
    phones = lexicon("a AH\na EY\nbee B IY\n")
    timed = [(*span, name, "phone") for span, name in zip(TIMES, names, strict=False)]
    events = make_events([(1.0, 0.8, "A bee.", "sentence"), *words, *timed])
    recording = Recording("run", ArraySignal(np.ones((1, 300))), 100.0, "01", events=events)
    (sentence,) = cut_sentences([recording], phones)
    assert [phones.name(word) for word in sentence.typed.split()] == [[first], ["B", "IY"]]
    if samples is None:
        assert sentence.times is None
    else:
        np.testing.assert_allclose(sentence.times + sentence.start, samples)


def targets_of(logits, times, slack):
    """Return the labels 1, 2 and 3 that the loss teaches in each frame."""
    encoder = AsynchronousEncoder(1, 1, 4, 50, Architecture("asynchronous", 8, 8, 0, 1, 50))
    logits, lengths = logits[None].requires_grad_(), torch.tensor([len(logits)])
    inputs = Inputs(logits, lengths, lengths, torch.tensor([times]) + encoder.frame_centres(1))
    batch = Batch(inputs, torch.tensor([[1, 2, 3]]), [], [])
    phone_loss(logits, lengths, batch, encoder, torch.zeros(4), slack).backward()
    return (logits.softmax(-1) - logits.grad * lengths)[0].detach()


def test_the_encoder_moves_phones_by_no_more_than_the_slack():
    eager = torch.tensor([0.0, 0, 5, 0]).repeat(24, 1)  # it hears the second label everywhere
    held, moved = (targets_of(eager, [7.2, 11.2, 15.2], s).argmax(1).tolist() for s in (0, 0.04))
    assert held == [0] * 4 + [1] * 6 + [2] * 4 + [3] * 6 + [0] * 4
    assert [at for at, label in enumerate(moved) if label == 2] == [*range(8, 16)]


def test_without_times_the_loss_teaches_as_ctc_with_label_priors():
    logits = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))
    expected, probs = torch.zeros(5, 4), logits.softmax(-1)
    probs /= probs.mean(0) ** 0.3
    for path in itertools.product(range(4), repeat=5):
        if [label for label, _ in itertools.groupby(path) if label] == [1, 2, 3]:
            expected[range(5), path] += probs[range(5), path].prod()
    taught = targets_of(logits, [np.nan] * 3, 0.04)
    torch.testing.assert_close(taught, expected / expected[0].sum(), atol=1e-5, rtol=0)


def speak(folder, texts):
    """Write a recording per sentence, in which each phone lights a channel, with word times."""
    rng, rows = np.random.default_rng(0), []
    for number, text in enumerate(texts):
        signal, at, words = rng.normal(50, 1, (len(CHANNELS), 130)), 15, []
        for word in text.split():
            first = at
            for row in map(int, SPOKEN.get(word, "0")):
                signal[row, at : (at := at + rng.integers(4, 8))] += 5
            words.append((first / SFREQ, (at - first) / SFREQ, word, "word"))
            at += 3
        events = [(0, (at + 10) / SFREQ, text, "sentence"), *words]
        table = write_events(folder / f"{number}.tsv", events).name
        rows.append({"recording": signal[:, : at + 10], "subject": "01", "events": table})
    (folder / "lexicon.txt").write_text(LEXICON, "utf-8")
    return write_manifest(folder, [row | {"sfreq": SFREQ} for row in rows])


def test_sentences_with_unknown_words_are_scored_but_not_trained_on(tmp_path):
    texts = [f"{text} zzz" if at % 4 == 0 else text for at, text in enumerate(sentences(40))]
    options = {"units": "phonemes", "lexicon": tmp_path / "lexicon.txt", "test_fraction": 0.4}
    options["preprocessing"] = Preprocessing(sfreq=SFREQ)
    (data := Brain2TextDataModule(speak(tmp_path, texts), **options)).setup()
    assert [any("zzz" in s.text for s in data.sentences(p)) for p in ("train", "test")] == [0, 1]
    assert "without a pronunciation: zzz." in data.split.left_out[-1]
    (tmp_path / "lexicon.txt").write_text("ant a n t")
    with pytest.raises(InputError, match=r"Give a --data\.lexicon"):
        Brain2TextDataModule(tmp_path, **options).setup()


def test_a_run_decodes_single_utterances_as_it_tested_them(fit, brain2text, qwen, tmp_path, caplog):
    source = speak(tmp_path, texts := sentences(50))
    phonemes = ["--data.units", "phonemes", "--data.lexicon", tmp_path / "lexicon.txt"]
    shape = ["--model.encoder.n_layers", "0", "--trainer.max_epochs", "8"]
    run, scores = fit(source, *phonemes, *shape)
    assert scores["test/wer"] < 0.1
    assert scores["test/cer/greedy"] < 0.5
    page = (run / "report.html").read_text()
    assert "6 phones (from lexicon.txt)" in page
    assert "The search kept to 10 words." in page
    assert "-layer Conformer" not in page

    (tmp_path / "lexicon.txt").unlink()
    tested = read_predictions(run / "predictions.csv").iloc[0]
    brain2text("test", run)
    decoder = load(shutil.copy(run / "model.ckpt", tmp_path))
    signal = np.load(tmp_path / f"recording{texts.index(tested['reference']):02}.npy")
    (result,) = decoder(signal, SFREQ, subject="01")
    assert result.text == tested["prediction"]
    assert result.confidence == pytest.approx(tested["confidence"], abs=1e-3)
    assert str(decoder(1000 * signal, SFREQ, subject="01")) in texts  # other units
    assert "scaled by itself" in caplog.text

    more = ["--trainer.max_epochs", "1", "--model.llm.epochs", "1", "--model.llm.align_epochs", "1"]
    again = ["fit", "--from", run, "--data.source", source, *more]
    brain2text(*again, "--out", tmp_path / "llm", "--model.llm.name", qwen)
    brain2text(*again, "--out", tmp_path / "live", "--config", "causal")
    assert "LoRA adapter of rank 16" in (tmp_path / "llm" / "report.html").read_text()
    assert "llm" in read_predictions(tmp_path / "llm" / "predictions.csv")
    assert {*str(load(tmp_path / "live")(signal, SFREQ, subject="01")).split()} <= {*SPOKEN}


@pytest.mark.parametrize(
    "text",
    [
        "word,W ER1 D\nno,N OW1\n",
        "Word;Phones\nword;W ER1 D\nno;N OW1\n;\n",
        'pronunciation,word,remarks\n"W ER1 D",word,checked\n"N OW1",no,\n',
        "word,phone1,phone2,phone3\nword,W,ER1,D\nno,N,OW1,\n",
    ],
)
def test_a_lexicon_from_a_spreadsheet(tmp_path, text):
    (path := tmp_path / "lexicon.csv").write_text(text)
    phones = read_lexicon(path, Alphabet())
    sounds = {word: phones.name(*phones.transcriptions(word)) for word in phones.words}
    assert sounds == {"word": ["W", "ER", "D"], "no": ["N", "OW"]}
