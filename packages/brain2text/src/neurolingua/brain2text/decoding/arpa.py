"""N-grams of characters or of words in ARPA files, as KenLM writes and reads them."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.decoding.lexicon import Vocabulary
from neurolingua.brain2text.decoding.ngram import MAX_ORDER, ROOT, Level, NGram
from neurolingua.neurodata.errors import InputError, name_some, reading
from neurolingua.neurodata.io.files import atomic

MAX_BYTES = 2 * 2**30
SPACES = ("|", "<space>", "&", "_")

_LN10 = math.log(10)
_NEVER = -99.0  # ARPA's log10 of zero

# An n-gram's line number, tokens, log10 probability and log10 back-off weight.
_Row = tuple[int, list[bytes], float, float]


def write_arpa(ngram: NGram[Any], path: Path) -> None:
    """Write ``ngram`` with ``|`` for the space, or ``<space>`` if ``|`` is a letter."""
    nodes, units = ngram.nodes, ngram.alphabet
    if isinstance(units, Vocabulary):
        names = ["</s>", *units.words, "<unk>", "<s>"]
    else:
        names = ["</s>", *units.letters, next(s for s in SPACES if s not in units.letters), "<s>"]
    spare = [] if "<unk>" in names else [f"{_NEVER:g}\t<unk>\t0\n"]  # KenLM needs one
    levels = [nodes[ROOT : ROOT + 1]]
    # KenLM needs two levels, and takes no back-off weights in the last.
    while len(levels) < 3 or levels[-1]["n_children"].any() or levels[-1]["backoff"].any():
        start = sum(map(len, levels))
        levels.append(nodes[start : start + int(levels[-1]["n_children"].sum())])

    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        file.write("\\data\\\n")
        file.writelines(
            f"ngram {n}={len(levels[n]) + len(spare) * (n == 1)}\n" for n in range(1, len(levels))
        )
        texts = [""]
        for n, level in enumerate(levels[1:], 1):
            contexts = np.repeat(np.arange(len(texts)), levels[n - 1]["n_children"])
            pairs = zip(contexts.tolist(), level["token"].tolist(), strict=True)
            texts = [f"{texts[context]} {names[token]}" for context, token in pairs]
            log_probs, backoffs = np.array([level["log_prob"], level["backoff"]], float) / _LN10
            file.write(f"\n\\{n}-grams:\n")
            if n == 1:
                file.writelines(spare)
                log_probs[-1] = _NEVER  # of the begin mark
            line = "{:.8g}\t{}\t{:.8g}\n" if n < len(levels) - 1 else "{:.8g}\t{}\n"
            file.writelines(map(line.format, log_probs, (text[1:] for text in texts), backoffs))
        file.write("\n\\end\\\n")


def read_arpa(path: Path, alphabet: Alphabet) -> NGram[Any]:
    """Read a model of up to `MAX_BYTES`, pruned or not, from a UTF-8 ARPA file.

    If most tokens are words, the model is of a `Vocabulary`, and else of the ``alphabet``.
    The space is the likeliest of `SPACES` that is not a letter. A capital stands for its letter
    unless the file has both. Letters that the file lacks get the probability of ``<unk>``.
    N-grams with any other token are dropped, and the rest are not renormalised.
    """
    with reading(path, "an ARPA file"), path.open("rb") as file:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES / 2**30:g} GiB. Prune the model.")
        parser = _Parser(path, file)
        counts = parser.header()
        unigrams = list(parser.section(1, counts[0]))
        tokens, level, units = _match_tokens(path, unigrams, alphabet)
        levels = [level]
        for n, count in enumerate(counts[1:], 2):
            levels.append(_read_level(path, parser.section(n, count), tokens, levels))
        parser.expect("\\end\\")
    levels[-1].backoffs[:] = 0  # the longest n-grams are no contexts
    return NGram.from_levels(levels, units)


def _error(path: Path, line: int, message: str) -> InputError:
    return InputError(f"{path}, line {line}: {message}")


class _Parser:
    """The file's layout. Lines stay bytes, since only ASCII white space separates tokens."""

    def __init__(self, path: Path, lines: Iterable[bytes]) -> None:
        self.path = path
        self._lines = enumerate(lines, 1)
        self._number = 0
        self._next()

    def header(self) -> list[int]:
        """Return the number of n-grams of each length."""
        while self._line.startswith(b"#"):
            self._next()
        self.expect("\\data\\", "Give an uncompressed ARPA text file, without a byte-order mark.")
        counts: list[int] = []
        while match := re.fullmatch(rb"ngram +%d *= *(\d+)" % (len(counts) + 1), self._line):
            if len(counts) == MAX_ORDER:
                raise _error(self.path, self._number, f"the order must be {MAX_ORDER} or less.")
            counts.append(int(match[1]))
            self._next()
        if not counts:
            raise self._unexpected("'ngram 1=COUNT'")
        return counts

    def section(self, n: int, count: int) -> Iterator[_Row]:
        """Yield the ``count`` n-grams of length ``n``."""
        self.expect(f"\\{n}-grams:")
        for index in range(count):
            fields = self._line.split()
            try:
                log_prob = float(fields[0])
                (backoff,) = map(float, fields[n + 1 :] or [b"0"])
            except (ValueError, IndexError):
                log_prob = backoff = math.nan
            if len(fields) <= n or not (log_prob <= 0 and backoff < -_NEVER):
                raise self._unexpected(
                    f"{n}-gram {index + 1} of {count} (a log10 probability, tokens, a back-off)"
                )
            yield self._number, fields[1 : n + 1], log_prob, backoff
            self._next()

    def expect(self, line: str, mend: str = "Check the counts in the header.") -> None:
        """Pass over ``line``, which must come next."""
        if self._line != line.encode():
            raise self._unexpected(f"'{line}'", mend)
        self._next()

    def _next(self) -> None:
        for self._number, line in self._lines:  # noqa: B020
            self._line = line.strip()
            if self._line:
                return
        self._line = b""

    def _unexpected(self, expected: str, mend: str = "Export the model again.") -> InputError:
        found = repr(self._line[:40].decode(errors="replace")) if self._line else "the file's end"
        line = max(self._number, 1)
        return _error(self.path, line, f"expected {expected}, found {found}. {mend}")


def _match_tokens(
    path: Path, unigrams: list[_Row], alphabet: Alphabet
) -> tuple[dict[bytes, int | None], Level, Alphabet | Vocabulary]:
    """Return our token, or None, for each of the file's; the first level; and its units."""
    rows: dict[str, _Row] = {}
    for row in unigrams:
        try:
            name = row[1][0].decode()
        except UnicodeDecodeError:
            raise _error(path, row[0], "the token is not UTF-8. Save the file as UTF-8.") from None
        if rows.setdefault(name, row) is not row:
            raise _error(path, row[0], "this 1-gram is listed twice. Export the model again.")
    plain = {name: normalize("NFC", name) for name in rows if not re.match("<.+>", name)}
    if 2 * sum(len(composed) > 1 for composed in plain.values()) > len(plain):
        return _match_words(path, rows, (n for n in plain if rows[n][2] > _NEVER), alphabet)
    if alphabet.words:
        raise InputError(f"{path} is a model of characters. For phonemes, give one of words.")

    names = {composed.lower(): name for name, composed in plain.items()}
    names |= {name: name for name in rows}  # an exact match wins
    spaces = [name for name in SPACES if name in rows and name not in alphabet.letters]
    space = max(spaces, key=lambda name: rows[name][2], default=f"a space ({' '.join(SPACES)})")
    wanted = ["</s>", *alphabet.letters, space, "<s>"]
    missing = [name for name in wanted if name not in names]
    if "<unk>" in rows and any(letter in names for letter in alphabet.letters):
        missing = [name for name in missing if len(name) > 1]
    if missing:
        cause = f"the 1-grams lack {name_some(missing)}."
        line = unigrams[0][0] if unigrams else 1
        raise _error(path, line, f"{cause} Give a model of sentences in this alphabet.")

    tokens: dict[bytes, int | None] = dict.fromkeys(row[1][0] for row in unigrams)
    tokens |= {names[name].encode(): token for token, name in enumerate(wanted) if name in names}
    values = np.array([rows[names.get(name, "<unk>")][2:] for name in wanted])
    return tokens, _level(np.arange(len(wanted)), values), alphabet


def _match_words(
    path: Path, rows: dict[str, _Row], plain: Iterable[str], alphabet: Alphabet
) -> tuple[dict[bytes, int | None], Level, Vocabulary]:
    """As `_match_tokens`. Of words that normalise alike (its, it's), the likeliest stays."""
    names = {alphabet.normalise(name): name for name in sorted(plain, key=lambda n: rows[n][2])}
    vocabulary = Vocabulary(word for word in names if word and " " not in word)
    if not (vocabulary.words and {"<s>", "</s>"} <= rows.keys()):
        raise InputError(f"{path} lacks <s>, </s> or words in this alphabet. Give another model.")
    wanted = ["</s>", *(names[word] for word in vocabulary.words), "<unk>", "<s>"]
    tokens: dict[bytes, int | None] = dict.fromkeys(row[1][0] for row in rows.values())
    tokens |= {name.encode(): token for token, name in enumerate(wanted)}
    values = np.array([rows[name][2:] if name in rows else (0, 0) for name in wanted], float)
    values[vocabulary.unknown, 0] = values[1 : vocabulary.unknown, 0].min()  # one word, not all
    return tokens, _level(np.arange(len(wanted)), values), vocabulary


def _read_level(
    path: Path, rows: Iterable[_Row], tokens: dict[bytes, int | None], below: list[Level]
) -> Level:
    """Sort the n-grams within the alphabet into the level above those ``below``."""
    lines, grams, values = array("q"), array("i"), array("d")
    for line, names, log_prob, backoff in rows:
        try:
            gram = [tokens[name] for name in names]
        except KeyError:
            raise _error(path, line, "a token is not among the 1-grams. Add it there.") from None
        if None not in gram:
            lines.append(line)
            grams.extend(gram)  # type: ignore[arg-type]
            values.extend((log_prob, backoff))

    columns = np.asarray(grams).reshape(-1, len(below) + 1).T
    keys = columns[0].astype(np.int64)
    for level, column in zip(below, columns[1:], strict=True):
        places = np.searchsorted(level.keys, keys)
        if (absent := np.append(level.keys, -1)[places] != keys).any():
            message = "this n-gram's context is not listed. Prune with a tool that keeps contexts."
            raise _error(path, lines[absent.argmax()], message)
        keys = places * len(below[0].keys) + column
    order = np.argsort(keys, kind="stable")
    if len(repeats := order[1:][np.diff(keys[order]) == 0]):
        message = "this n-gram is listed twice. Export the model again."
        raise _error(path, lines[repeats[0]], message)
    return _level(keys[order], np.asarray(values).reshape(-1, 2)[order])


def _level(keys: NDArray[np.int64], values: NDArray[np.float64]) -> Level:
    """Turn (n_ngrams, 2) log10 probabilities and back-off weights into finite natural logs."""
    return Level(keys, *(np.maximum(values, _NEVER) * _LN10).T)
