"""The text that the n-gram learns from, without the sentences that it will be scored on."""

import hashlib
import itertools
import logging
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.io.tables import MAX_BYTES, read_sentences
from neurolingua.neurodata.recordings.windows import grouped

logger = logging.getLogger(__name__)

_N_DISTINCTIVE = 4  # words; a shorter run, such as "i think so", is simply the language


def find_texts(source: str | Path) -> list[Path]:
    """Return the file ``source``, or the ``.txt`` files in that folder."""
    path = Path(source).expanduser()
    if not path.exists():  # it may be a setting that fit --from inherited
        raise InputError(f"{path} does not exist. Set --data.lm_text to the text, or to null.")
    with reading(path, "text"):
        found = sorted(path.rglob("*.[tT][xX][tT]")) if path.is_dir() else [path]
    if not found:
        raise InputError(f"{path} has no .txt files. Name a text file with --data.lm_text.")
    if sum(file.stat().st_size for file in found) > MAX_BYTES:
        raise InputError(f"{path} holds over {MAX_BYTES >> 20} MiB of text. Use a part of it.")
    return found


def read_corpus(source: str | Path, alphabet: Alphabet, held_out: Collection[str]) -> list[str]:
    """Return the normalised sentences of ``source`` that do not contain any of ``held_out``."""
    raw = (sentence for path in find_texts(source) for sentence in read_sentences(path))
    if not (sentences := list(filter(None, map(alphabet.normalise, raw)))):
        raise InputError(f"{source} has no words in the alphabet. Name another --data.lm_text.")
    kept = without(sentences, held_out)
    n_removed = len(sentences) - len(kept)
    logger.info("Read %d sentences of text, less %d held out.", len(sentences), n_removed)
    return kept


def fingerprints(sentences: Iterable[str]) -> list[int]:
    """Return a 64-bit hash of each sentence, which a checkpoint stores in place of the text."""
    digests = (hashlib.sha256(sentence.encode()).digest()[:8] for sentence in sentences)
    return [int.from_bytes(digest, signed=True) for digest in digests]


def without(sentences: Sequence[str], held_out: Collection[str]) -> list[str]:
    """Drop the sentences that equal one of ``held_out``, or that overlap an occurrence of it.

    Occurrences are sought in the running text, since "Mr. Holmes" looks like two sentences.
    """
    held_out = {*held_out}
    phrases = [phrase for phrase in map(str.split, held_out) if len(phrase) >= _N_DISTINCTIVE]
    by_start = grouped(phrases, lambda phrase: tuple(phrase[:2]))
    dropped = {index for index, sentence in enumerate(sentences) if sentence in held_out}
    words = [word for sentence in sentences for word in sentence.split()]
    owners = [index for index, s in enumerate(sentences) for _ in range(s.count(" ") + 1)]
    for at, pair in enumerate(itertools.pairwise(words)):
        for phrase in by_start.get(pair, ()):
            if words[at : at + len(phrase)] == phrase:
                dropped.update(owners[at : at + len(phrase)])
    return [sentence for index, sentence in enumerate(sentences) if index not in dropped]
