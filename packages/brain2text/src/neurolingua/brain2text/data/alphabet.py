"""The characters that a model writes, and the one way in which text is reduced to them."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache
from string import ascii_lowercase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError

BLANK = 0
MAX_LETTERS = 250

_SPACE_BAR = re.compile(r"\W*(key\W*_?)?space\W*(bar)?\W*", re.IGNORECASE)
_APOSTROPHES = "'`\N{RIGHT SINGLE QUOTATION MARK}\N{ACUTE ACCENT}\N{MODIFIER LETTER APOSTROPHE}"


@dataclass(frozen=True)
class Alphabet:
    """CTC's classes: the blank, then ``letters``, then the space.

    Examples
    --------
    >>> Alphabet().normalise("Don't stop, José!")
    'dont stop jose'
    """

    letters: str = ascii_lowercase

    def __post_init__(self) -> None:
        letters = unicodedata.normalize("NFC", self.letters).lower().replace(" ", "")
        if not 0 < len(letters) == len({*letters}) <= MAX_LETTERS:
            raise InputError(
                f"alphabet must list 1 to {MAX_LETTERS} characters, each once whatever its case; "
                f"got '{self.letters[:80]}'."
            )
        object.__setattr__(self, "letters", letters)

    @property
    def characters(self) -> str:
        """The letters and the space, whose labels count from 1."""
        return self.letters + " "

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each label; the blank's is empty."""
        return "", *self.characters

    @property
    def words(self) -> Collection[str]:
        """The words of the lexicon, which letters do without."""
        return ()

    @property
    def space(self) -> int:
        """The label of the space."""
        return len(self.characters)

    @property
    def n_classes(self) -> int:
        """The number of labels, with the blank."""
        return len(self.characters) + 1

    def normalise(self, text: str) -> str:
        """Return ``text`` in lower case, with single spaces between words.

        Of characters outside the alphabet, accented ones lose their accents, apostrophes,
        letters and digits are dropped, and other punctuation separates words.
        """
        return " ".join(self.spell(unicodedata.normalize("NFC", text)).split())

    def spell(self, characters: str) -> str:
        """Return what `normalise` makes of each character."""
        return characters.translate(_table(_spell, self.letters))

    def spell_key(self, name: str) -> str:
        """Return the character that a key of this name types, or nothing if it is not ours."""
        if name == " " or _SPACE_BAR.fullmatch(name):
            return " "
        character = unicodedata.normalize("NFC", name.strip())
        return self.spell(character).strip()[:1] if len(character) == 1 else ""

    def encode(self, text: str) -> NDArray[np.int64]:
        """Return the labels of normalised ``text``."""
        return self.targets(self.transcribe(text))

    def transcriptions(self, word: str) -> list[str]:
        """Return the ways to write ``word`` in the labels' `characters`."""
        return [word]

    def transcribe(self, text: str) -> str:
        """Return the first transcription of each word. Words that have none are left out."""
        if not self.words:
            return text
        return " ".join(own[0] for own in map(self.transcriptions, text.split()) if own)

    def spellings(self, word: str) -> list[tuple[int, ...]]:
        """Return the labels of each transcription of ``word``."""
        return [tuple(self.targets(each).tolist()) for each in self.transcriptions(word)]

    def targets(self, transcription: str) -> NDArray[np.int64]:
        """Return the label of each character."""
        labels = transcription.translate(_table(_label, self.characters)).encode("utf-32-le")
        return np.frombuffer(labels, "<u4").astype(np.int64)

    def decode(self, labels: Iterable[int]) -> str:
        """Return the text of labels other than the blank."""
        characters = self.characters
        return "".join(characters[label - 1] for label in labels)

    def collapse(self, path: NDArray[np.int64]) -> str:
        """Return the text of one label per frame: repeats merge, and blanks go."""
        labels = path[(np.diff(path, prepend=BLANK) != 0) & (path != BLANK)]
        return " ".join(self.decode(labels.tolist()).split())

    def to_checkpoint(self) -> dict[str, Any]:
        """Return plain values, from which `phones.stored_alphabet` rebuilds this."""
        return {"alphabet": self.letters, "phones": None}


class _Table(dict[int, str | None]):
    """A table for `str.translate` that fills itself with ``rule(character, letters)``."""

    def __init__(self, rule: Callable[[str, str], str], letters: str) -> None:
        self.rule, self.letters = rule, letters

    def __missing__(self, code: int) -> str | None:
        return self.setdefault(code, self.rule(chr(code), self.letters) or None)


_table = cache(_Table)


def _label(character: str, characters: str) -> str:
    return chr(1 + characters.index(character))


def _spell(character: str, letters: str) -> str:
    if character in _APOSTROPHES:
        return "'" * ("'" in letters)
    if (lower := character.lower()) in letters:
        return lower
    if character.isspace() or unicodedata.category(character)[0] in "PS":
        return " "
    parts = unicodedata.normalize("NFKD", character.casefold())
    return "".join(part for part in parts if part in letters)
