"""The frozen vectors of words: from a file such as GloVe's, a text encoder, or several.

A text encoder reads each word alone, after "The word" and after "This is about". A file is searched
for a word as written, in lower case, and without punctuation. A source that lacks a word gives it
zeros, with a warning, and a trial is left out only if no source has its word.
"""

import hashlib
import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, reduce
from pathlib import Path
from typing import Any

import numpy as np

from neurolingua.benji.data.text_encoder import TextEncoder
from neurolingua.neurodata import Cache, InputError, WordVectors, read_vectors
from neurolingua.neurodata.errors import name_some
from neurolingua.neurodata.io.tables import read_list
from neurolingua.neurodata.recordings.signals import Floats

logger = logging.getLogger(__name__)

VectorSource = str | Path | Mapping[str, Any]

LABELS = "labels"  # in place of vectors: each text is a class, as unlike one as another
MAX_STORED_WORDS = 50_000
MAX_LISTED_WORDS = 500_000

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
# A model was trained on running text, so a word's states are averaged over neutral openings.
_OPENINGS = (), ("The", "word"), ("This", "is", "about")


@dataclass(frozen=True)
class Lexicon:
    """Word vectors, and the file or text encoder that can supply those of other words.

    Attributes
    ----------
    vectors : WordVectors
        Those of an encoder have its ``layers`` side by side.
    checksum : str or None
        If they are an excerpt, that of all vectors in their file.
    encoder, weights_checksum : str or None
        The name of the Hugging Face model that made them, and the checksum of its weights.
    layers : tuple of int
        The encoder's layers that are read, with ``layer`` the middle one. Runs before format 4
        have none: they read a word without an opening at ``layer``, or bare at the last one.
    has_labels : bool
        Whether the vectors only tell classes apart.
    """

    vectors: WordVectors
    checksum: str | None = None
    encoder: str | None = None
    layer: int | None = None
    layers: tuple[int, ...] = ()
    weights_checksum: str | None = None
    has_labels: bool = False

    @classmethod
    def open(cls, source: VectorSource, cache: Cache | None = None, n_parts: int = 4) -> "Lexicon":
        """Open a mapping, a file, or an encoder: at ``@LAYER``, or at 1, 2 and 3 of ``n_parts``."""
        if isinstance(source, Mapping) or _is_file(str(source)):
            return cls(read_vectors(source, cache=cache))
        name, layer = split_layer(str(source))
        if _is_file(name):
            raise InputError(f"{name} is a vector file, which has no layers. Leave out @{layer}.")
        model = _text_encoder(name, False)
        depths = {-(-n * model.n_layers // n_parts) for n in (1, 2, 3)}
        layers = tuple(sorted(depths)) if layer is None else (layer,)
        empty = WordVectors((), np.empty((0, len(layers) * model.n_dims), np.float32))
        return cls(empty, None, name, layers[len(layers) // 2], layers, model.checksum)

    @property
    def n_dims(self) -> int:
        """The size of a vector, at one layer."""
        return self.vectors.matrix.shape[1] // (len(self.layers) or 1)

    @property
    def sources(self) -> tuple["Lexicon", ...]:
        """The files and encoders whose vectors lie side by side in this one's."""
        return (self,)

    def in_context(
        self, words: Sequence[str], device: Any = "cpu", cache: Any = None, alone: bool = False
    ) -> Floats:
        """Return a vector for each word of a text, from it and, unless ``alone``, those before it.

        The shape is ``(len(layers), n_words, n_dims)``. A file counts as one layer, and gives
        zeros, with a warning, to the words that it lacks.
        """
        if self.encoder:
            texts = [[word] for word in words] if alone else [words]
            return self.model().encode(texts, self.layers, alone, device, cache)
        return self.with_zeros(words)[None]

    def with_zeros(self, words: Sequence[str]) -> Floats:
        """Look up ``words``. Those that are missing get zeros, and a warning names them."""
        spelt = {word: self.spell(word) for word in words}
        found = [at for at, word in enumerate(words) if spelt[word] is not None]
        vectors = np.zeros((len(words), self.vectors.matrix.shape[1]), np.float32)
        vectors[found] = self.vectors.lookup([spelt[words[at]] or "" for at in found])
        if missing := [repr(word) for word in spelt if spelt[word] is None]:
            logger.warning(
                "%d of %d words are not in %s, and get zeros from it: %s.",
                *(len(words) - len(found), len(words), self._label, name_some(missing)),
            )
        return vectors

    def model(self) -> TextEncoder:
        """Load the text encoder."""
        model = _text_encoder(self.encoder, self.layer is None)
        if self.weights_checksum not in (None, model.checksum):
            raise InputError(
                f"{self.encoder} has other weights than the run was trained with. "
                "Restore that model, or fit again."
            )
        return model

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each word's place among the vectors."""
        return {word: row for row, word in enumerate(self.vectors.words)}

    def spell(self, text: str) -> str | None:
        """Look ``text`` up as written, in lower case, or without punctuation."""
        if text in self.rows:
            return text
        word = bare(text)
        return next((w for w in (text.lower(), word, word.lower()) if w in self.rows), None)

    def covering(
        self,
        texts: Iterable[str],
        file: VectorSource | None,
        cache: Cache | None = None,
        device: Any = "cpu",
    ) -> "Lexicon":
        """Add the vectors of ``file`` or, with a text encoder, those of the missing ``texts``."""
        if self.encoder is not None:
            missing = [text for text in texts if bare(text) and self.spell(text) is None]
            if not missing:
                return self
            return self._joined(replace(self, vectors=self._encode(missing, cache, device)))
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
        values = values | {"vectors": WordVectors(**values["vectors"])}
        if parts := values.pop("parts", None):
            return Joined(**values, parts=tuple(map(cls.from_dict, parts)))
        return cls(**values)

    @property
    def _label(self) -> str:
        part = "the stored excerpt of " * bool(self.checksum)
        return self.encoder or f"{part}the vector file of {self.n_dims} dimensions"

    def _encode(self, texts: Iterable[str], cache: Cache | None, device: Any) -> WordVectors:
        """Encode words in lower case. One that the encoder cannot spell is left out."""
        model = self.model()
        words = tuple(filter(model.knows, sorted({bare(text).lower() for text in texts})))
        layers = self.layers or [model.n_layers if self.layer is None else self.layer]
        openings = _OPENINGS if self.layers else [()]
        states = (
            model.encode([(*o, w) for w in words], layers, True, device, cache) for o in openings
        )
        return WordVectors(words, np.hstack([*reduce(np.add, states)]) / np.float32(len(openings)))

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


@dataclass(frozen=True)
class Joined(Lexicon):
    """The vectors of several ``parts`` side by side, for the words asked for that any one has."""

    parts: tuple[Lexicon, ...] = ()

    @classmethod
    def of(cls, parts: Sequence[Lexicon], words: Sequence[str] = ()) -> "Joined":
        """Join the vectors of ``words``."""
        matrix = np.hstack([part.with_zeros(words) for part in parts])
        checksum = next((part.checksum for part in parts if part.checksum), None)
        return cls(WordVectors(tuple(words), matrix), checksum, parts=tuple(parts))

    @property
    def sources(self) -> tuple[Lexicon, ...]:
        return self.parts

    def covering(
        self,
        texts: Iterable[str],
        file: VectorSource | None,
        cache: Cache | None = None,
        device: Any = "cpu",
    ) -> Lexicon:
        missing, parts = [text for text in texts if self.spell(text) is None], [*self.parts]
        if file is not None:
            other = Lexicon(read_vectors(file, cache=cache))
            alike = [at for at, part in enumerate(parts) if part._agrees_with(other)] or [-1]
            if parts[alike[0]].encoder:
                raise InputError(f"{file} has other vectors than the model was trained with.")
            parts[alike[0]] = parts[alike[0]].covering([], file, cache)
        elif not missing:
            return self
        parts, new = [part.covering(missing, None, cache, device) for part in parts], list[str]()
        for part in parts:  # the first that has a word spells it, and gives it its place
            spelt = {text: part.spell(text) for text in missing}
            new += sorted({*filter(None, spelt.values())}, key=part.rows.__getitem__)
            missing = [text for text in missing if spelt[text] is None]
        added = Joined.of(parts, [word for word in dict.fromkeys(new) if word not in self.rows])
        matrix = np.vstack([self.vectors.matrix, added.vectors.matrix])
        return replace(added, vectors=WordVectors((*self.rows, *added.rows), matrix))

    def excerpt(self, words: Iterable[str]) -> Lexicon:
        parts = (part.excerpt(filter(None, map(part.spell, self.rows))) for part in self.parts)
        return replace(Joined.of([*parts]), vectors=self.vectors)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"parts": [part.to_dict() for part in self.parts]}


def open_lexicon(
    sources: Sequence[VectorSource],
    texts: Collection[str],
    cache: Cache | None = None,
    device: Any = "cpu",
) -> Lexicon:
    """Return the vectors of ``sources`` side by side, with those of ``texts`` encoded."""
    if [*sources] == [LABELS]:
        one_hot = WordVectors(tuple(sorted(texts)), np.eye(len(texts), dtype=np.float32))
        return Lexicon(one_hot, has_labels=True)
    parts = [Lexicon.open(source, cache).covering(texts, None, cache, device) for source in sources]
    return parts[0] if len(parts) == 1 else Joined.of(parts).covering(texts, None, cache, device)


def read_words(path: Path) -> list[str]:
    """Read a list of words, one per line, or a table's column of them."""
    words = [word for line in read_list(path, "words?") if (word := line.strip())]
    if len(words) > MAX_LISTED_WORDS:
        raise InputError(
            f"{path} has over {MAX_LISTED_WORDS:,} lines. Shorten it, or use --all-words."
        )
    return words


def split_layer(source: str) -> tuple[str, int | None]:
    """Split ``NAME@LAYER``."""
    match = re.fullmatch(r"(.+)@(-?\d+)", source)
    return (match[1], int(match[2])) if match else (source, None)


def _is_file(name: str) -> bool:
    is_named_so = name.endswith((".txt", ".vec", ".gz", ".zip")) or name.startswith("glove.")
    return is_named_so or Path(name).expanduser().is_file()


_text_encoder = lru_cache(maxsize=1)(TextEncoder)  # one model at a time stays in memory


def bare(text: str) -> str:
    """Strip the punctuation and space of any script from both ends of ``text``."""
    text = unicodedata.normalize("NFC", text).translate(_STRAIGHT_QUOTES)
    return text.strip("".join(c for c in text if unicodedata.category(c)[0] not in "LMN"))


def _checksum(vectors: WordVectors) -> str:
    digest = hashlib.sha256("\n".join(vectors.words).encode())
    digest.update(np.ascontiguousarray(vectors.matrix).data)
    return digest.hexdigest()
