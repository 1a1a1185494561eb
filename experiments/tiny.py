"""A language model of no size or skill, with which the small forms run offline."""

from pathlib import Path
from typing import Any

from neurolingua.neurodata.io.files import atomic


def write_tiny_model(folder: Path, **changes: Any) -> None:
    """Write a one-layer Qwen3 with random weights, whose tokens are bytes.

    ``changes`` replace settings of its ``Qwen3Config``.
    """
    import tokenizers
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    pairs = tokenizers.ByteLevelBPETokenizer()
    pairs.train_from_iterator([], special_tokens=["<e>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=pairs._tokenizer, eos_token="<e>"
    )
    sizes = {"hidden_size": 16, "intermediate_size": 32, "head_dim": 16, "num_hidden_layers": 1}
    sizes |= {"vocab_size": len(tokenizer), "num_attention_heads": 1, "num_key_value_heads": 1}
    config = transformers.Qwen3Config(**sizes | changes)
    with atomic(folder) as scratch, torch.random.fork_rng([]):
        torch.manual_seed(0)
        transformers.Qwen3ForCausalLM(config).to(config.dtype).save_pretrained(scratch)
        tokenizer.save_pretrained(scratch)
