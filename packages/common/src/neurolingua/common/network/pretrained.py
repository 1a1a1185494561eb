"""Loading Hugging Face models, which may run no code and are never unpickled."""

import os
from typing import Any

from neurolingua.neurodata.errors import InputError


def load_pretrained(name: str, auto_class: str, **options: Any) -> tuple[Any, Any]:
    """Return the frozen model and the tokenizer of a hub name or a folder."""
    try:
        import transformers  # slow to import, and optional for all packages but brain2text
    except ImportError:
        raise InputError(
            f"The model {name} needs transformers: pip install transformers."
        ) from None
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    source = os.path.expanduser(name)  # noqa: PTH111  (a Path would turn a hub name's slash)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        model, loaded = getattr(transformers, auto_class).from_pretrained(
            source,
            trust_remote_code=False,
            use_safetensors=True,
            output_loading_info=True,
            **options,
        )
    except Exception as error:  # the hub, the file system and the parsers each have their types
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The model {name} cannot be loaded: {cause}\n"
            "Name a model on the Hugging Face hub, or a folder, with safetensors weights."
        ) from error
    # transformers would fill them with random numbers. An encoder's pooler is never used.
    if missing := sorted(key for key in loaded["missing_keys"] if "pooler" not in key):
        raise InputError(f"The model {name} lacks weights, such as {missing[0]}. Name another.")
    return model.requires_grad_(False).eval(), tokenizer
