"""Vectors of words in context, from a Hugging Face model that is never shown a later word."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neurolingua.common.network.pretrained import load_pretrained
from neurolingua.neurodata import Cache, InputError
from neurolingua.neurodata.errors import name_some
from neurolingua.neurodata.recordings.signals import Floats

logger = logging.getLogger(__name__)

# In tokens. A model that reads both ways needs a pass for every word, so it gets less context.
CAUSAL_CONTEXT, TWO_WAY_CONTEXT = 256, 32

_TOKENS_PER_PASS = 1024
_VERSION = 1  # of the way in which texts are read, for the cache


class _Window(NamedTuple):
    """The ``tokens`` of one pass, and where in them lie the words that it encodes, by row."""

    tokens: list[int]
    spans: dict[int, slice]


class TextEncoder:
    """A frozen Hugging Face model, by name or folder. Of an encoder-decoder, only the encoder.

    If ``is_bare``, no space comes before a word, and no start token before a causal model's text.
    """

    def __init__(self, name: str, is_bare: bool = False) -> None:
        model, self.tokenizer = load_pretrained(name, "AutoModel", dtype="float32")
        self.name, self.is_bare = name, is_bare
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        self.n_layers, self.n_dims = model.config.num_hidden_layers, model.config.hidden_size

    @cached_property
    def checksum(self) -> str:
        """A hash of a thousand values of each weight."""
        flat = (weight.flatten() for weight in self.model.parameters())
        samples = (values[:: 1 + len(values) // 1000].cpu().numpy().tobytes() for values in flat)
        return hashlib.sha256(b"".join(samples)).hexdigest()

    @cached_property
    def is_causal(self) -> bool:
        """Whether the model reads from left to right: then a token ignores the one after it."""
        token = len(self.tokenizer) - 1
        one, other = self._states([[token, token], [token, token // 2]], [self.n_layers])[0, :, 0]
        return np.allclose(one, other, rtol=1e-5, atol=1e-6)

    def encode(
        self,
        texts: Sequence[Sequence[str]],
        layers: Sequence[int],
        last_only: bool = False,
        device: Any = "cpu",
        cache: Cache | None = None,
    ) -> Floats:
        """Return ``(n_layers, n_words, n_dims)`` for the words of all texts, or each one's last.

        A word's vector is the mean state of its own tokens. Layer 0 is the model's input.
        """
        if wrong := [layer for layer in layers if not 0 <= layer <= self.n_layers]:
            raise InputError(f"{self.name} has layers 0 to {self.n_layers}, not {wrong[0]}.")

        def write(folder: Path) -> None:
            folder.mkdir()
            self.model.to(device)
            np.save(folder / "states.npy", self._encode(texts, layers, last_only))

        key = [
            _VERSION,
            self.checksum,
            self.is_bare,
            [*map(list, texts)],
            [*map(int, layers)],
            last_only,
        ]
        cache = cache or Cache()
        return cache.fetch("vectors", key, write, lambda entry: np.load(entry / "states.npy"))

    def knows(self, word: str) -> bool:
        """Whether ``word`` can be spelt without the token for unknown text."""
        return self.tokenizer.unk_token_id not in self._spell(word)

    def _spell(self, word: str) -> list[int]:
        """Tokenize a word alone, so that no later one changes its tokens."""
        word = word.lower() if word.isupper() and word != "I" else word  # as aligners write
        tokens = self.tokenizer.encode(" " * (not self.is_bare) + word, add_special_tokens=False)
        return tokens or [self.tokenizer.unk_token_id or 0]

    def _encode(
        self, texts: Sequence[Sequence[str]], layers: Sequence[int], last_only: bool
    ) -> Floats:
        tokens = {word: self._spell(word) for word in {word for text in texts for word in text}}
        if unread := sorted(w for w, own in tokens.items() if self.tokenizer.unk_token_id in own):
            logger.warning("%s reads as unknown: %s.", self.name, name_some(unread))
        windows, n_words = list[_Window](), 0
        for text in filter(len, texts):
            first = len(text) - 1 if last_only else 0
            windows += self._windows([tokens[word] for word in text], first, n_words - first)
            n_words += len(text) - first
        vectors = np.empty((len(layers), n_words, self.n_dims), np.float32)
        windows.sort(key=lambda window: len(window.tokens))
        while windows:
            batch = windows[-max(1, _TOKENS_PER_PASS // len(windows[-1].tokens)) :]
            del windows[-len(batch) :]
            states = self._states([window.tokens for window in batch], layers)
            for at, window in enumerate(batch):
                for row, span in window.spans.items():
                    vectors[:, row] = states[:, at, span].mean(axis=1)
        return vectors

    def _windows(self, words: list[list[int]], first: int, offset: int) -> Iterator[_Window]:
        """Cover the words from ``first`` on. A causal model's windows overlap by half."""
        before, after = self._frame
        n_positions = getattr(self.model.config, "max_position_embeddings", None) or np.inf
        limit = CAUSAL_CONTEXT if self.is_causal else TWO_WAY_CONTEXT
        limit = int(min(limit, n_positions - len(before + after) - 2))  # RoBERTa skips two
        tokens, ends = [token for word in words for token in word], np.cumsum([*map(len, words)])
        start, spans = 0, dict[int, slice]()
        for at in range(first, len(words)):
            end = int(ends[at])
            if not spans:
                start = max(0, end - (limit // 2 if self.is_causal else limit))
            shift = len(before) - start
            spans[offset + at] = slice(max(start, end - len(words[at])) + shift, end + shift)
            if not self.is_causal or at + 1 == len(words) or ends[at + 1] - start > limit:
                yield _Window(before + tokens[start:end] + after, spans)
                spans = {}

    @cached_property
    def _frame(self) -> tuple[list[int], list[int]]:
        """The special tokens before and after a text."""
        tokenizer = self.tokenizer
        if self.is_causal:  # its first position has much the same state for any word
            starts = tokenizer.bos_token_id, tokenizer.eos_token_id
            return [token for token in starts if token is not None][: not self.is_bare], []
        framed, bare = tokenizer.encode("a"), tokenizer.encode("a", add_special_tokens=False)
        at = framed.index(bare[0])
        return framed[:at], framed[at + len(bare) :]

    def _states(self, batch: list[list[int]], layers: Sequence[int]) -> Floats:
        """Return ``(n_layers, n_texts, n_tokens, n_dims)``, padded at the end."""
        import torch

        width, device = max(map(len, batch)), self.model.device
        padded = torch.tensor([own + [-1] * (width - len(own)) for own in batch], device=device)
        with torch.inference_mode(), torch.autocast(device.type, enabled=False):
            states = self.model(
                input_ids=padded.clamp(min=0),
                attention_mask=(padded >= 0).long(),
                output_hidden_states=True,
            ).hidden_states
        return torch.stack([states[layer] for layer in layers]).cpu().numpy()
