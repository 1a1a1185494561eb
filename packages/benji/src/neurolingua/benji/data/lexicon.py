"""The frozen vectors of words: from a file such as GloVe's, or from a text encoder."""

import hashlib
import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from neurolingua.benji.data.text_encoder import TextEncoder
from neurolingua.common.network.pretrained import load_pretrained
from neurolingua.neurodata import Cache, InputError, WordVectors, read_vectors
from neurolingua.neurodata.errors import name_some
from neurolingua.neurodata.io.tables import read_text
from neurolingua.neurodata.recordings.signals import Floats

logger = logging.getLogger(__name__)

VectorSource = str | Path | Mapping[str, Any]

MAX_STORED_WORDS = 50_000
MAX_LISTED_WORDS = 500_000

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_WORDS_PER_PASS = 256


@dataclass(frozen=True)
class Lexicon:
    """Word vectors, and the file or text encoder that can supply those of other words.

    If they are an excerpt, ``checksum`` is that of all vectors in their file. If a Hugging Face
    model made them, ``encoder`` is its name. A causal language model was read at ``layer``; None
    stands for the last layer and the bare word, as other models are read. ``layers`` are those
    among which validation may still choose, and ``weights_checksum`` identifies the model.
    """

    vectors: WordVectors
    checksum: str | None = None
    encoder: str | None = None
    layer: int | None = None
    layers: tuple[int, ...] = ()
    weights_checksum: str | None = None

    @classmethod
    def open(cls, source: VectorSource, cache: Cache | None = None) -> "Lexicon":
        """Open a mapping, a vector file, or a text encoder as ``NAME`` or ``NAME@LAYER``."""
        if isinstance(source, Mapping) or _is_file(str(source)):
            return cls(read_vectors(source, cache=cache))
        name, layer = split_layer(str(source))
        if _is_file(name):
            raise InputError(f"{name} is a vector file, which has no layers. Leave out @{layer}.")
        model = _text_encoder(name)
        thirds = {-(-n * model.n_layers // 3) for n in (1, 2, 3)} if layer is None else {layer}
        empty = WordVectors((), np.empty((0, model.n_dims), np.float32))
        layers = tuple(sorted(thirds))
        return cls(empty, None, name, layers[len(layers) // 2], layers, model.checksum)

    def at(self, layer: int) -> "Lexicon":
        """Settle a text encoder's layer. A file stays as it is."""
        return replace(self, layer=layer, layers=(layer,)) if self.encoder else self

    def in_context(
        self, words: Sequence[str], device: Any = "cpu", cache: Cache | None = None
    ) -> Floats:
        """Return a vector for each word of a running text, from it and the words before it.

        The shape is ``(len(layers), n_words, n_dims)``. A file counts as one layer, and gives
        zeros, with a warning, to the words that it lacks.
        """
        if self.encoder:
            return self._model().encode([words], self.layers, device=device, cache=cache)
        spelt = {word: self.spell(word) for word in words}
        found = [at for at, word in enumerate(words) if spelt[word] is not None]
        vectors = np.zeros((1, len(words), self.vectors.matrix.shape[1]), np.float32)
        vectors[0, found] = self.vectors.lookup([spelt[words[at]] or "" for at in found])
        if missing := [repr(word) for word in spelt if spelt[word] is None]:
            logger.warning(
                "%d of %d words are not in the vector file, and get zeros from it: %s.",
                *(len(words) - len(found), len(words), name_some(missing)),
            )
        return vectors

    def _model(self) -> TextEncoder:
        model = _text_encoder(self.encoder)
        if self.weights_checksum not in (None, model.checksum):
            raise InputError(
                f"{self.encoder} has other weights than the run was trained with. "
                "Restore that model, or fit again."
            )
        return model

    @classmethod
    def from_encoder(cls, name: str, texts: Iterable[str]) -> "Lexicon":
        """Encode ``texts``, in lower case, with the Hugging Face model ``name``."""
        model, tokenizer = load_pretrained(name, "AutoModel")
        layer = (model.config.num_hidden_layers + 1) // 2 if _is_causal(model, tokenizer) else None
        return cls(_encode(model, tokenizer, texts, layer), encoder=name, layer=layer)

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each word's place among the vectors."""
        return {word: row for row, word in enumerate(self.vectors.words)}

    def spell(self, text: str) -> str | None:
        """Look ``text`` up as written, in lower case, or without punctuation."""
        if text in self.rows:
            return text
        bare = _bare(text)
        return next((w for w in (text.lower(), bare, bare.lower()) if w in self.rows), None)

    def covering(
        self,
        texts: Iterable[str],
        file: str | Path | Mapping[str, Any] | None,
        cache: Cache | None = None,
    ) -> "Lexicon":
        """Add the vectors of ``file`` or, with a text encoder, those of the missing ``texts``."""
        if self.encoder is not None:
            missing = [text for text in texts if _bare(text) and self.spell(text) is None]
            if not missing:
                return self
            vectors = _encode(*load_pretrained(self.encoder, "AutoModel"), missing, self.layer)
            return self._joined(replace(self, vectors=vectors))
        if file is None:
            return self
        other = Lexicon(read_vectors(file, cache=cache))
        if not self._agrees_with(other):
            name = "The mapping" if isinstance(file, Mapping) else file
            raise InputError(f"{name} has other vectors than the model was trained with.")
        return other if self.checksum else self._joined(other)

    def excerpt(self, words: Iterable[str]) -> "Lexicon":
        """Return what a checkpoint keeps: all vectors or, if too many, those of ``words``."""
        if len(self.vectors) <= MAX_STORED_WORDS or self.encoder or self.checksum:
            return self
        kept = tuple(sorted({*words}, key=self.rows.__getitem__))
        return Lexicon(WordVectors(kept, self.vectors.lookup(kept)), _checksum(self.vectors))

    def to_dict(self) -> dict[str, Any]:
        """Return plain values and arrays, for a checkpoint."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"vectors": {"words": self.vectors.words, "matrix": self.vectors.matrix}}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Lexicon":
        """Undo `to_dict`."""
        return replace(cls(**values), vectors=WordVectors(**values["vectors"]))

    def _agrees_with(self, other: "Lexicon") -> bool:
        if self.checksum:
            return self.checksum == _checksum(other.vectors)
        shared = [word for word in self.rows if word in other.rows]
        own, others = self.vectors.lookup(shared), other.vectors.lookup(shared)
        return bool(shared) and own.shape == others.shape and np.allclose(own, others, atol=1e-3)

    def _joined(self, other: "Lexicon") -> "Lexicon":
        if other.rows.keys() >= self.rows.keys():
            return other
        new = [word for word in other.rows if word not in self.rows]
        matrix = np.vstack([self.vectors.matrix, other.vectors.lookup(new)])
        return replace(self, vectors=WordVectors((*self.rows, *new), matrix))


def read_words(path: Path) -> list[str]:
    """Read a list of words, one per line."""
    if len(lines := read_text(path).splitlines()) > MAX_LISTED_WORDS:
        raise InputError(
            f"{path} has over {MAX_LISTED_WORDS:,} lines. Shorten it, or use --all-words."
        )
    return [word for line in lines if (word := line.strip())]


def split_layer(source: str) -> tuple[str, int | None]:
    """Split ``NAME@LAYER``."""
    match = re.fullmatch(r"(.+)@(-?\d+)", source)
    return (match[1], int(match[2])) if match else (source, None)


def _is_file(name: str) -> bool:
    is_named_so = name.endswith((".txt", ".vec", ".gz", ".zip")) or name.startswith("glove.")
    return is_named_so or Path(name).expanduser().is_file()


_text_encoder = lru_cache(maxsize=1)(TextEncoder)  # one model at a time stays in memory


def _bare(text: str) -> str:
    """Strip the punctuation and space of any script from both ends of ``text``."""
    text = unicodedata.normalize("NFC", text).translate(_STRAIGHT_QUOTES)
    return text.strip("".join(c for c in text if unicodedata.category(c)[0] not in "LMN"))


def _checksum(vectors: WordVectors) -> str:
    digest = hashlib.sha256("\n".join(vectors.words).encode())
    digest.update(np.ascontiguousarray(vectors.matrix).data)
    return digest.hexdigest()


def _is_causal(model: Any, tokenizer: Any) -> bool:
    """Tell whether a model reads from left to right: then a token ignores the one after it."""
    import torch

    token = len(tokenizer) - 1
    one, other = (
        model(input_ids=torch.tensor([[token, later]])).last_hidden_state[0, 0]
        for later in (token, token // 2)
    )
    return torch.allclose(one, other)


def _encode(model: Any, tokenizer: Any, texts: Iterable[str], layer: int | None) -> WordVectors:
    """Average the states of each word's own tokens. One with an unknown token is left out.

    The usual [CLS] token would make all single words look alike. So would a causal model's first
    position, and its last layer is about the next token. With a ``layer``, a word is therefore
    read there, after a start token and a space, as in running text.
    """
    import torch

    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    words = sorted({_bare(text).lower() for text in texts} - {""})
    known = [word for word in words if tokenizer.unk_token not in tokenizer.tokenize(word)]
    start = ""
    if layer is not None:
        start, tokenizer.padding_side = f"{tokenizer.bos_token or tokenizer.eos_token} ", "right"
    blocks: list[Floats] = [np.empty((0, model.config.hidden_size), np.float32)]
    for first in range(0, len(known), _WORDS_PER_PASS):
        tokens = tokenizer(
            [start + word for word in known[first : first + _WORDS_PER_PASS]],
            add_special_tokens=not start,
            padding=True,
            truncation=True,
            return_special_tokens_mask=True,
            return_tensors="pt",
        )
        is_own = 1 - tokens.pop("special_tokens_mask")[..., None]
        if start:
            is_own[:, 0] = 0
        with torch.inference_mode():
            output = model(**tokens, output_hidden_states=bool(start))
        states = (output.hidden_states[layer] if start else output.last_hidden_state).float()
        blocks.append(((states * is_own).sum(1) / is_own.sum(1).clamp(min=1)).numpy())
    return WordVectors(tuple(known), np.vstack(blocks))
