"""Word vectors from GloVe and word2vec text files, parsed once and then memory-mapped.

Binary word2vec files are refused. A repeated word keeps its first vector. The GloVe download is
kept as ``downloads/glove.6B.zip`` in the cache; offline, put it there. It has no checksum beyond
the zip's own, and has been tested only against a local server.
"""

import codecs
import gzip
import io
import itertools
import json
import logging
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO
from unicodedata import normalize

import numpy as np
from filelock import FileLock
from numpy.typing import ArrayLike

from neurolingua.neurodata.cache import Cache
from neurolingua.neurodata.errors import InputError, name_some, reading
from neurolingua.neurodata.io.files import atomic, describe_file, is_intact_zip
from neurolingua.neurodata.recordings.signals import Floats

logger = logging.getLogger(__name__)

GLOVE_URL = "https://huggingface.co/stanfordnlp/glove/resolve/main/glove.6B.zip"
GLOVE_NAMES = {f"glove.6B.{n_dims}d": n_dims for n_dims in (50, 100, 200, 300)}
MAX_LINE_BYTES = 2**20
_BLOCK_LINES = 2048
_NUMBER = re.compile(rb"[-+]?(\d++\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_HOLDS_A_VALUE = re.compile(rb" [-+]?\d*\.\d+(e[-+]?\d+)?$|\d ?\r")


@dataclass(frozen=True, eq=False)
class WordVectors:
    """Distinct ``words`` and their ``matrix``, ``(n_words, n_dims)``.

    A word is looked up as it is written and then in lower case, and in no other way. Whether an
    accent is stored with its letter or after it makes no difference.

    Examples
    --------
    >>> vectors = read_vectors({"dog": [1, 0], "cat": [0, 1]})
    >>> vectors.lookup(["Cat"]).tolist(), vectors.missing(["dog", "eel"])
    ([[0.0, 1.0]], ['eel'])
    """

    words: tuple[str, ...] = field(repr=False)
    matrix: Floats

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return self._row(word) is not None

    def missing(self, words: Iterable[str]) -> list[str]:
        """Return those of ``words`` that have no vector, each once."""
        return [word for word in dict.fromkeys(words) if word not in self]

    def lookup(self, words: Sequence[str]) -> Floats:
        """Return the vectors of ``words``, ``(len(words), n_dims)``; all must have one."""
        if missing := self.missing(words):
            raise InputError(
                f"There is no word vector for {name_some([repr(word) for word in missing])}. "
                "Leave such words out, or use vectors that have them."
            )
        return np.asarray(self.matrix[np.array([self._row(word) for word in words], int)])

    def _row(self, word: str) -> int | None:
        for cased in word, word.lower():
            for spelling in cased, normalize("NFC", cased), normalize("NFD", cased):
                if spelling in self._rows:
                    return self._rows[spelling]
        return None

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}


def read_vectors(
    source: str | Path | Mapping[str, ArrayLike],
    member: str | int | None = None,
    cache: Cache | None = None,
) -> WordVectors:
    """Read word vectors through the cache.

    Parameters
    ----------
    source : str, Path or mapping
        A text file (plain, ``.gz`` or ``.zip``) with a word and its numbers on each line, or
        a name such as ``"glove.6B.300d"``, which is downloaded once (822 MB); or a mapping from
        words to vectors.
    member : str or int, optional
        Which file of a zip to read: its name, or the number of dimensions of its vectors.
    cache : Cache, optional
        By default, the user's.
    """
    if isinstance(source, Mapping):
        return _from_mapping(source)
    cache = cache or Cache()
    path = Path(source).expanduser()
    if str(source).startswith("glove.") and not path.exists():
        if str(source) not in GLOVE_NAMES:
            raise InputError(f"{source} is no file, nor one of {', '.join(GLOVE_NAMES)}.")

        def write(entry: Path) -> None:
            archive = _fetch_glove(cache.root / "downloads")
            _write_entry(entry, archive, _choose_member(archive, GLOVE_NAMES[str(source)]))

        return cache.fetch("vectors", [str(source)], write, _read_entry)
    name = _choose_member(path, member)
    key = [describe_file(path), name]
    return cache.fetch("vectors", key, lambda entry: _write_entry(entry, path, name), _read_entry)


def _from_mapping(vectors: Mapping[str, ArrayLike]) -> WordVectors:
    try:
        matrix = np.array([*vectors.values()], np.float32)
    except (TypeError, ValueError):
        matrix = np.empty(0, np.float32)
    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise InputError("vectors must map each word to the same number of finite values.")
    return WordVectors(tuple(map(str, vectors)), matrix)


def _fetch_glove(folder: Path) -> Path:
    """Return the official archive, downloading it unless it is whole in ``folder``."""
    archive = folder / "glove.6B.zip"
    if archive.exists() and is_intact_zip(archive):
        return archive
    import pooch  # slow to import, and needed once

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(archive.with_suffix(".lock")):
            if not (archive.exists() and is_intact_zip(archive)):  # or another process fetched it
                logger.warning("Downloading GloVe (822 MB) from %s to %s.", GLOVE_URL, folder)
                with atomic(archive) as scratch:
                    pooch.HTTPDownloader(chunk_size=2**20)(GLOVE_URL, str(scratch), None)
                    # There is no checksum to compare. A member's CRC is checked as it is parsed.
                    zipfile.ZipFile(scratch).close()
    except (OSError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise InputError(
            f"{GLOVE_URL} could not be downloaded ({cause}).\n"
            f"Try again, or fetch it yourself and put it in {folder}."
        ) from error
    return archive


def _choose_member(path: Path, member: str | int | None) -> str | None:
    """Return the name of the file to read in a zip, or None if ``path`` is no zip."""
    if path.suffix.lower() != ".zip":
        if member is not None:
            raise InputError(f"{path} is not a zip, so it has no member {member!r}. Name none.")
        return None
    with reading(path, "a zip of word vectors"), zipfile.ZipFile(path) as archive:
        # Leave out folders, and the hidden files that macOS adds.
        names = [name for name in archive.namelist() if re.search(r"(^|/)[^./][^/]*$", name)]
        if isinstance(member, int):
            matches = [name for name in names if _read_layout(archive.open(name))[1] == member]
        else:
            matches = [name for name in names if member in (None, name, Path(name).name)]
    if len(matches) != 1:
        wanted = "file" if member is None else f"file that matches {member!r}"
        raise InputError(
            f"{path} has no single {wanted}; it holds {name_some(names) or 'nothing'}.\n"
            "Choose one by name or by dimension, or unzip it and give its path."
        )
    return matches[0]


@contextmanager
def _open_text(path: Path, member: str | None) -> Iterator[IO[bytes] | gzip.GzipFile]:
    if member is not None:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            yield io.BufferedReader(file, 2**20)  # type: ignore[type-var]  # for quick lines
    else:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file


def _read_layout(file: IO[bytes] | gzip.GzipFile) -> tuple[int | None, int]:
    """Return the numbers of words (None without a header) and dimensions, and seek to a word."""
    line = file.readline(MAX_LINE_BYTES)
    fields = line.removeprefix(codecs.BOM_UTF8).split()
    if len(fields) == 2 and all(map(bytes.isdigit, fields)):
        return int(fields[0]), int(fields[1])
    file.seek(len(codecs.BOM_UTF8) if line.startswith(codecs.BOM_UTF8) else 0)
    return None, len(list(itertools.takewhile(_NUMBER.fullmatch, reversed(fields[1:]))))


def _parse(path: Path, member: str | None) -> Iterator[tuple[list[str], Floats]]:
    """Yield the words and their vectors in blocks."""
    with reading(path, "word vectors in UTF-8 text"), _open_text(path, member) as file:
        n_declared, n_dims = _read_layout(file)
        if not n_dims:
            raise ValueError("line 1 must hold a word and its numbers, with spaces between them.")
        # Lines are split as bytes, since words can hold what Unicode counts as a line break.
        lines = enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1 + bool(n_declared))
        filled = ((number, line) for number, line in lines if not line.isspace())
        n_words = 0
        while block := dict(itertools.islice(filled, _BLOCK_LINES)):
            try:
                parsed = _parse_lines(block.values(), n_dims)
            except ValueError:
                number = next(n for n, line in block.items() if not _is_valid(line, n_dims))
                raise ValueError(
                    f"line {number} is not a word and {n_dims} finite numbers. "
                    "Correct it, or fetch the file again (as text, not binary)."
                ) from None
            n_words += len(block)
            yield parsed
        if not n_words or n_declared not in (None, n_words):
            raise ValueError(f"it declares {n_declared} words and has {n_words}. Fetch it again.")


def _parse_lines(lines: Iterable[bytes], n_dims: int) -> tuple[list[str], Floats]:
    words, numbers = [], []
    for line in lines:
        line = line.rstrip().replace(b"\t", b" ")
        word = line.partition(b" ")[0]
        if line.count(b" ") != n_dims:
            word, *values = line.rsplit(b" ", n_dims)  # glove.840B has words such as ". . ."
            if len(values) < n_dims or _HOLDS_A_VALUE.search(word):
                raise ValueError("too few or too many numbers")
        words.append(word.decode(errors="replace"))  # word2vec cuts long tokens in mid-character
        numbers.append(line[len(word) + 1 :])
    matrix = np.loadtxt(numbers, dtype="<f4", delimiter=" ", comments=None, ndmin=2)
    if not np.isfinite(matrix).all():
        raise ValueError("NaN or infinite numbers")
    return words, matrix


def _is_valid(line: bytes, n_dims: int) -> bool:
    try:
        _parse_lines([line], n_dims)
    except ValueError:
        return False
    return True


def _write_entry(entry: Path, path: Path, member: str | None) -> None:
    entry.mkdir()
    first_lines: dict[str, int] = {}
    n_read = 0
    with (entry / "matrix.f32").open("wb") as file:
        for words, matrix in _parse(path, member):
            is_new = [first_lines.setdefault(w, n) == n for n, w in enumerate(words, n_read)]
            file.write(matrix[is_new].tobytes())
            n_read += len(words)
    if n_repeats := n_read - len(first_lines):
        logger.warning("%s: %d lines repeat a word; its first vector is kept.", path, n_repeats)
    if broken := [word for word in first_lines if "\ufffd" in word]:
        logger.warning("%s has words that are not UTF-8: %s.", path, name_some(broken))
    info = {"n_dims": matrix.shape[1], "words": list(first_lines)}
    (entry / "words.json").write_text(json.dumps(info))


def _read_entry(entry: Path) -> WordVectors:
    info = json.loads((entry / "words.json").read_text())
    shape = len(info["words"]), info["n_dims"]
    matrix = np.memmap(entry / "matrix.f32", dtype="<f4", mode="r", shape=shape)
    return WordVectors(tuple(info["words"]), matrix)
