import json

import pytest
import torch

from neurolingua.brain2text.cli import main
from tests.brain2text.typists import LETTERS, SFREQ, WORDS, sentences, typing, write_source
from tests.helpers import call, command

TINY = [
    *("--model.encoder.conv_width", "16", "--model.encoder.width", "32"),
    *("--model.encoder.n_layers", "1", "--model.encoder.dropout", "0", "--model.lr", "0.02"),
    *("--model.augmentation.time_mask", "0", "--model.augmentation.generic", "0.3"),
    *("--model.search.language_model", "null"),
    *("--model.search.width", "8", "--model.search.order", "5", "--data.alphabet", LETTERS),
    *("--data.preprocessing.sfreq", SFREQ, "--data.preprocessing.notch", "null"),
    *("--data.preprocessing.highpass", "null", "--data.preprocessing.lowpass", "null"),
    *("--data.val_fraction", "0.2", "--data.test_fraction", "0.2", "--data.batch_size", "4"),
    *("--trainer.max_epochs", "5", "--trainer.precision", "32-true"),
]
BRIEF = [*TINY, "--trainer.max_epochs", "1", "--model.search.weight", "0.5"]
SUBJECTS = ["01", "=<script>"]
TEXTS = sentences(60)


@pytest.fixture
def brain2text(capfd):
    return command(main, capfd)


@pytest.fixture
def fit(brain2text, tmp_path):
    """Fit a tiny model for one epoch, and return its folder and scores."""

    def run(source, *options, name="run"):
        out = tmp_path / name
        printed = brain2text(
            "fit", "--data.source", source, "--out", out, "--json", *BRIEF, *options
        )
        return out, json.loads(printed.out)

    return run


@pytest.fixture(scope="session")
def recordings():
    return {subject: typing(TEXTS, seed) for seed, subject in enumerate(SUBJECTS)}


@pytest.fixture(scope="session")
def source(tmp_path_factory, recordings):
    return write_source(tmp_path_factory.mktemp("data"), recordings)


@pytest.fixture(scope="session")
def small_source(tmp_path_factory):
    recordings = {subject: typing(TEXTS[:20], seed) for seed, subject in enumerate(SUBJECTS)}
    return write_source(tmp_path_factory.mktemp("small"), recordings)


@pytest.fixture(scope="session")
def run(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "run"
    assert call(main, "fit", "--data.source", source, "--out", out, *TINY) == 0
    return out


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    """The folder of a tiny Qwen3 with random weights, and a tokenizer of its own."""
    import tokenizers
    import transformers

    folder = tmp_path_factory.mktemp("qwen")
    pairs = tokenizers.ByteLevelBPETokenizer()
    pairs.train_from_iterator(
        [" ".join(WORDS), "CTC: MEG: Output:"] * 2, 300, special_tokens=["<e>"]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=pairs._tokenizer, eos_token="<e>"
    )
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "head_dim": 16, "num_hidden_layers": 1}
    config = transformers.Qwen3Config(
        vocab_size=len(tokenizer),
        num_attention_heads=2,
        num_key_value_heads=1,
        initializer_range=0.3,
        **sizes,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.Qwen3ForCausalLM(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def bert(tmp_path_factory, qwen):
    """The folder of a tiny text encoder with random weights."""
    import transformers

    folder = tmp_path_factory.mktemp("bert")
    tokenizer = transformers.AutoTokenizer.from_pretrained(qwen, pad_token="<e>")
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.BertModel(config).save_pretrained(folder)
    return str(folder)
