"""SemER: how far apart two sentences are in meaning."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F

from neurolingua.common.network.pretrained import load_pretrained
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.errors import InputError

_MAX_TOKENS, _BATCH = 128, 32


class SentenceEmbedder:
    """Unit vectors of sentences: the mean of the last layer of the text encoder ``name``."""

    def __init__(self, name: str) -> None:
        self.model, self.tokenizer = load_pretrained(name, "AutoModel", dtype="float32")
        if self.tokenizer.pad_token is None or self.model.config.is_encoder_decoder:
            raise InputError(f"{name} is no text encoder. Name one such as RoBERTa, for SemER.")
        self.vectors: dict[str, torch.Tensor] = {}

    @torch.no_grad()
    def distances(
        self, guesses: Sequence[str], references: Sequence[str], device: torch.device | str = "cpu"
    ) -> Doubles:
        """Return the Euclidean distance of each guess from its reference."""
        new = sorted({*guesses, *references} - self.vectors.keys(), key=lambda t: (len(t), t))
        self.model.to(device)
        for at in range(0, len(new), _BATCH):
            texts = new[at : at + _BATCH]
            tokens = self.tokenizer(
                texts, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
            ).to(device)
            states = self.model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
            self.vectors.update(
                zip(texts, F.normalize(states.sum(dim=1), dim=1).cpu(), strict=True)
            )
        pairs = zip(guesses, references, strict=True)
        return np.array([float(self.vectors[a].dist(self.vectors[b])) for a, b in pairs])


load_embedder = lru_cache(maxsize=1)(SentenceEmbedder)
