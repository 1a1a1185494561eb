import numpy as np
import pytest
import torch

from neurolingua.benji.data.lexicon import Lexicon
from neurolingua.neurodata import InputError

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
