"""Words and sentences from Praat's TextGrid files, in all three of their text forms."""

import logging
import math
import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from neurolingua.neurodata.errors import InputError, name_some, reading
from neurolingua.neurodata.io.tables import read_text
from neurolingua.neurodata.recordings.events import PHONE, make_events

logger = logging.getLogger(__name__)

# Only quoted strings and free-standing numbers count. The rest is there for human readers,
# which is all that sets the long form apart from the short.
_TOKEN = re.compile(
    r"""
    [^"!\d+.-]*+
    (?: ( "(?:[^"]++|"")*+"?
        | (?<![^\s="]) [-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)? (?![^\s!]) )
      | ![^\n]* | [^\s="]* )
    """,
    re.VERBOSE,
)
_ENDS_EARLY = "it ends early. Save it again from Praat."
_TIER_NAMES = {
    "word": {"word", "words", "ort"},
    "sentence": {"sentence", "sentences", "utterance", "utterances", "phrase", "phrases"},
    "phone": {"phone", "phones", "phoneme", "phonemes"},
}
# What aligners write for pauses and noises. <unk> is a word, though not one that they know.
_NOT_SPEECH = re.compile(
    r"|sp|sil|br|cg|ig|lg|ls|ns|sl|sentence_(start|end)|\{[^{}]*\}|\[[^][]*\]|<(?!unk>)[^<>]*>",
    re.IGNORECASE,
)


@dataclass
class _Tier:
    name: str
    has_intervals: bool
    intervals: list[tuple[float, float, str]] = field(default_factory=list)

    @property
    def named_kind(self) -> str | None:
        parts = set(re.findall("[a-z]+", self.name.lower()))
        return next((kind for kind, names in _TIER_NAMES.items() if parts & names), None)

    @property
    def speaker(self) -> set[str]:
        """The parts of the name that do not tell the kind."""
        return set(re.findall(r"[^\W_]+", self.name.lower())).difference(*_TIER_NAMES.values())

    @property
    def spoken(self) -> list[tuple[float, float, str]]:
        """The onset, duration and text of each interval that is not a pause or a noise."""
        rows = [(start, stop - start, text.strip()) for start, stop, text in self.intervals]
        return [row for row in rows if not _NOT_SPEECH.fullmatch(row[2])]


def read_textgrid(path: str | Path, tier: str | None = None, phones: bool = False) -> pd.DataFrame:
    """Read the words of a TextGrid as an events table, with its sentences if it has them.

    Empty labels and aligners' marks, such as ``sp``, ``sil`` and ``{BR}``, are left out.
    Times stay as they are in the file, even where intervals overlap.

    By default ``tier`` is the one named for words, or else the one named for sentences, or else
    the only one that is not named for phones. A tier whose name tells nothing holds sentences if
    most of its labels have several words.

    With ``phones``, the tier that is named for phones is read too: the only one, or that of the
    same speaker, such as ``anna - phones`` for ``anna - words``.
    """
    with reading(path := Path(path), "a TextGrid"):
        tiers = [found for found in _parse(read_text(path)) if found.has_intervals]
    chosen = _choose(path, tiers, tier)
    if not (spoken := chosen.spoken):
        raise InputError(f"{path} has no words in its tier {chosen.name!r}. Check the alignment.")
    kind = chosen.named_kind
    if kind not in ("word", "sentence"):
        n_words = statistics.median_low(len(text.split()) for _, _, text in spoken)
        kind = "sentence" if n_words > 1 else "word"
    rows = [(*row, kind) for row in spoken]
    sentences = [found for found in tiers if kind == "word" and found.named_kind == "sentence"]
    if len(sentences) == 1:
        rows = [(*row, "sentence") for row in sentences[0].spoken] + rows
    elif sentences:
        logger.warning("%s: read no sentences, since %d tiers hold some.", path, len(sentences))
    sounds = [found for found in tiers if found.named_kind == PHONE and found is not chosen]
    sounds = [found for found in sounds if len(sounds) == 1 or found.speaker == chosen.speaker]
    if phones and len(sounds) == 1:
        rows += [(*row, PHONE) for row in sounds[0].spoken]
    return make_events(rows)


def _choose(path: Path, tiers: list[_Tier], name: str | None) -> _Tier:
    if name is None:
        by_kind = ([t for t in tiers if t.named_kind == k] for k in ("word", "sentence", None))
        matches = next(filter(None, by_kind), [])
    else:
        matches = [tier for tier in tiers if tier.name == name]
    if len(matches) == 1:
        return matches[0]
    wanted = "of words" if name is None else f"named {name!r}"
    found = name_some([repr(tier.name) for tier in tiers], limit=12) or "none"
    raise InputError(
        f"{path} has no single tier {wanted}; its interval tiers are: {found}.\n"
        "Name one in the manifest's column 'tier', or call it 'words'."
    )


class _Tokens:
    """A file's strings and numbers, taken in order."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.left = [token for token in reversed(_TOKEN.findall(source)) if token]
        if self.left and self.left[0].count('"') % 2:
            raise ValueError(_ENDS_EARLY)

    def text(self) -> str:
        if not self.left or self.left[-1][0] != '"':
            raise self._error("text")
        return self.left.pop()[1:-1].replace('""', '"')

    def number(self) -> float:
        if not self.left or self.left[-1][0] == '"':
            raise self._error("number")
        return float(self.left.pop())

    def _error(self, expected: str) -> ValueError:
        if not self.left:
            return ValueError(_ENDS_EARLY)
        starts = [match.start(1) for match in _TOKEN.finditer(self.source) if match[1]]
        line = self.source.count("\n", 0, starts[-len(self.left)]) + 1
        return ValueError(f"{expected} expected by line {line}. Check the counts and quotes there.")


def _parse(source: str) -> list[_Tier]:
    tokens = _Tokens(source)
    is_chronological = source.lstrip().startswith('"Praat chronological TextGrid')
    if not is_chronological and not re.match(r'[^\n]*"ooTextFile[^\n]*\s+[^\n]*"TextGrid"', source):
        raise ValueError("it lacks Praat's header. Use Praat's 'Save as text file'.")
    for _ in range(1 if is_chronological else 2):
        tokens.text()
    tokens.number(), tokens.number()  # the span of the grid
    tiers = []
    for _ in range(int(tokens.number()) if tokens.left else 0):
        has_intervals = tokens.text() == "IntervalTier"
        tiers.append(_Tier(tokens.text(), has_intervals))
        tokens.number(), tokens.number()  # the span of the tier
        for _ in range(0 if is_chronological else int(tokens.number())):
            _read_entry(tokens, tiers[-1])
    while tokens.left:
        if not is_chronological:
            raise ValueError("it has more entries than it declares. Correct its 'size' lines.")
        if (number := tokens.number()) not in range(1, len(tiers) + 1):
            raise ValueError(f"an entry is in tier {number:g} of {len(tiers)}. Correct it.")
        _read_entry(tokens, tiers[int(number) - 1])
    return tiers


def _read_entry(tokens: _Tokens, tier: _Tier) -> None:
    start = tokens.number()
    stop = tokens.number() if tier.has_intervals else start
    if stop < start:
        raise ValueError(f"the interval at {start:g} s ends before it starts. Correct it.")
    if not stop - start < math.inf:
        raise ValueError(f"the interval at {start:g} s never ends. Correct it.")
    tier.intervals.append((start, stop, tokens.text()))
