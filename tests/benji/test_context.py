import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from neurolingua.benji import BenjiDataModule, load
from neurolingua.benji.data.lexicon import Joined, Lexicon, open_lexicon
from neurolingua.benji.data.mixture import Mixture
from neurolingua.benji.training.context import occurrence_vectors
from neurolingua.neurodata import InputError, WordVectors, make_events
from tests.benji import people
from tests.benji.conftest import TINY, as_raw
from tests.helpers import write_manifest

transformers = pytest.importorskip("transformers")

TEXT = [*np.random.default_rng(0).choice(["a", "b", "ab", "bba"], 90)]


def save_model(folder, kind, seed=0):
    torch.manual_seed(seed)
    if kind == "gpt2":
        tokens = {token: n for n, token in enumerate(["<|endoftext|>", "Ġ", "a", "b"])}
        tokenizer = transformers.GPT2Tokenizer(tokens, [])
        config = transformers.GPT2Config(
            vocab_size=4, n_embd=8, n_layer=3, n_head=1, n_positions=24
        )
    else:
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "##a", "##b"]
        tokenizer = transformers.BertTokenizer({token: n for n, token in enumerate(tokens)})
        sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 24}
        config = transformers.BertConfig(
            vocab_size=9, num_hidden_layers=3, num_attention_heads=1, initializer_range=0.5, **sizes
        )
    tokenizer.save_pretrained(folder)
    (model := transformers.AutoModel.from_config(config).eval()).save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    ("kind", "tokens", "own"),
    [("gpt2", [0, 1, 3, 1, 2, 3], slice(3, 6)), ("bert", [2, 6, 5, 8, 3], slice(2, 4))],
)
def test_a_word_is_read_with_the_words_before_it_and_never_after(tmp_path, kind, tokens, own):
    model = save_model(tmp_path, kind)
    lexicon = Lexicon.open(tmp_path)
    whole = lexicon.in_context(TEXT)
    assert whole.shape == (3, 90, 8)
    for n in (1, 7, 50):
        changed = lexicon.in_context([*TEXT[:n], "abab", "b"])
        np.testing.assert_allclose(changed[:, :n], whole[:, :n], atol=1e-5)
    assert not np.allclose(lexicon.in_context([*TEXT[:49], "abab", TEXT[50]])[:, 50], whole[:, 50])

    with torch.no_grad():
        states = model(torch.tensor([tokens]), output_hidden_states=True).hidden_states[2]
    found = Lexicon.open(f"{tmp_path}@2").in_context(["b", "AB", "a"])
    np.testing.assert_allclose(found[0, 1], states[0, own].mean(0), atol=1e-5)
    with pytest.raises(InputError, match="has layers 0 to 3, not 4"):
        Lexicon.open(f"{tmp_path}@4").in_context(["a"])


def test_a_word_that_a_file_lacks_gets_zeros_and_is_named(caplog):
    vectors = Lexicon.open({"cat": [1, 2]}).in_context(["Cat,", "eel"])
    assert vectors.tolist() == [[[1, 2], [0, 0]]]
    assert "1 of 2 words" in caplog.text
    assert "'eel'" in caplog.text


def test_sources_lie_side_by_side_and_a_word_needs_only_one(tmp_path, caplog):
    save_model(tmp_path, "gpt2")
    file = {"b": [1, 0], "a": [0, 1], "aa": [1, 1]}
    joined = open_lexicon([file, f"{tmp_path}@2"], ["A", "b", "ab"])
    assert joined.vectors.words == ("b", "a", "ab")
    assert "get zeros from it: 'ab'" in caplog.text
    stored = Lexicon.from_dict(joined.to_dict()).covering(["aa"], None)
    alone = open_lexicon([f"{tmp_path}@2"], ["a", "aa", "ab"]).vectors.matrix
    found = stored.vectors.lookup(["a", "aa", "ab"])
    np.testing.assert_allclose(found, np.c_[[[0, 1], [1, 1], [0, 0]], alone], atol=1e-5)
    with pytest.raises(InputError, match="other vectors"):
        stored.covering([], {"a": [5, 5]})
    with pytest.raises(InputError, match="other weights"):
        replace(stored.sources[1], weights_checksum="0").covering(["bb"], None)


def test_the_layer_and_the_source_that_explain_the_responses_are_chosen():
    rng, words = np.random.default_rng(0), tuple(people.WORDS)
    noise = rng.normal(size=(60, 18))
    layers = np.c_[noise[:, :12], [*people.VECTORS.values()]]
    encoder = Lexicon(WordVectors(words, layers), encoder="model", layers=(1, 2, 3))
    lexicon = Joined.of([Lexicon(WordVectors(words, noise[:, 12:])), encoder], words)
    responses = people.voxels("a", words)
    mixture = Mixture.fit(lexicon, words, [(responses - responses.mean(0), [*words])])
    useless, useful = mixture.blocks
    assert useful.layer == 3
    assert useful.weight > 2 * useless.weight


def test_a_fit_reads_words_in_their_sentences_and_decodes_a_word_list(benji, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / "model", "gpt2")
    words = ["a", "b", "ab", "ba", "aa", "bb"]
    vectors = dict(zip(words, people.VECTORS.values(), strict=False))
    people.write_vectors(tmp_path / "v.txt", dict([*vectors.items()][:5]))
    monkeypatch.setattr(people, "VECTORS", vectors)
    rows = []
    for number in range(4):
        said = people.stream(number).choice(words, (6, 6))
        recording = people.run("01", number, said.ravel().tolist())
        as_raw(recording).save(f"{number}_raw.fif", verbose="error")
        sentences = [
            (1 + 6.0 * at, 5.5, " ".join(s) + ".", "sentence") for at, s in enumerate(said)
        ]
        pd.concat([make_events(sentences), recording.events]).to_csv(f"{number}.csv", index=False)
        rows.append({"recording": f"{number}_raw.fif", "subject": "01", "events": f"{number}.csv"})
    source = write_manifest(tmp_path, rows)
    benji(
        "fit", "--data.source", source, "--data.vectors", "[v.txt, model@2]", "--out", "run", *TINY
    )
    assert json.loads(Path("run/metrics.json").read_text())["test/top1"] > 0.6

    monkeypatch.chdir("run")  # the names of both sources must have become absolute
    decoder = load(".")
    ranked = decoder(as_raw(recording), [*words, "bab"], "01", top=1)
    assert np.mean(ranked["word"] == recording.events["text"]) > 0.6
    data = BenjiDataModule(
        source,
        vectors=str(tmp_path / "v.txt"),
        text_encoder=f"{tmp_path}/model@2",
        preprocessing=people.PLAIN,
    )
    data.setup()
    train = data.trials["train"]
    found = occurrence_vectors(train, decoder.model, data.cache)
    said = {trial.context.sentence[: trial.context.at + 1] for trial in train}
    assert len(np.unique(np.round([*found.values()], 3), axis=0)) == len(said) > 50
    assert len(decoder.model.paths[train[0].key].profile.words) > len(said)
