import numpy as np
import pytest
import torch

from neurolingua.benji.data.lexicon import Lexicon
from neurolingua.benji.upgrade import upgrade_checkpoint
from neurolingua.neurodata.vectors import read_vectors


def test_punctuation_of_any_script_is_no_part_of_a_word():
    lexicon = Lexicon(read_vectors({"我们": [1], "qué": [2], "है": [3]}))
    texts = "我们\uff0c", "¿Qué?", "है\u0964", "\u3002"
    assert [*map(lexicon.spell, texts)] == ["我们", "qué", "है", None]


def test_stored_runs_keep_their_way_of_reading_a_causal_model(tmp_path):
    transformers = pytest.importorskip("transformers")
    tokens = {token: n for n, token in enumerate(["<|endoftext|>", "Ġ", "a", "b"])}
    transformers.GPT2Tokenizer(tokens, []).save_pretrained(tmp_path)
    config = transformers.GPT2Config(vocab_size=4, n_embd=4, n_layer=4, n_head=1, n_positions=8)
    (model := transformers.GPT2Model(config).eval()).save_pretrained(tmp_path)
    with torch.no_grad():
        in_text = model(torch.tensor([[0, 1, 3]]), output_hidden_states=True).hidden_states[2]
        bare = model(torch.tensor([[3]])).last_hidden_state

    vectors = {"words": ("a",), "matrix": np.ones((1, 4), np.float32)}
    saved = {"vectors": vectors, "checksum": None, "encoder": str(tmp_path), "layer": 2}
    found = Lexicon.from_dict(saved).covering(["b", "abab"], None).vectors.lookup(["b"])
    np.testing.assert_allclose(found[0], in_text[0, 1:].mean(0), atol=1e-5)
    del saved["layer"]
    upgrade_checkpoint({"format": 2, "model": {"lexicon": saved, "preprocessing": {}}})
    found = Lexicon.from_dict(saved).covering(["b"], None).vectors.lookup(["b"])
    np.testing.assert_allclose(found, bare[0], atol=1e-5)
