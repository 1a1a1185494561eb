"""From recordings and their events to sentences: a segment each, with what was typed and when."""

import hashlib
import logging
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.data.phones import Phones, bare_phone
from neurolingua.neurodata import InputError, Recording, Segment, make_events
from neurolingua.neurodata.errors import name_some
from neurolingua.neurodata.io.omissions import leave_out, share

Span = tuple[str, float, float]  # a text, its onset and its end, in seconds

logger = logging.getLogger(__name__)

BEFORE, AFTER = 0.4, 0.45  # s of signal around a sentence
_REST = 2.0  # s around a sentence from which the encoder learns to stay silent
MAX_SECONDS = 120.0  # attention's cost is quadratic in them
_SLACK = 1e-3  # s; tables round their onsets
_MIN_SPELLED = 0.5  # share of the text's letters that the alphabet must hold
_NO_SENTENCES = "recordings have no sentences"


@dataclass(frozen=True, eq=False)
class Sentence(Segment):
    """The signal of one sentence.

    Attributes
    ----------
    text : str
        What the person was to produce, normalised. Scores and language models use this.
    typed : str
        The keys that they pressed if these are known, else ``text``; or its transcription in
        phones, which is empty if a word has no pronunciation. The encoder learns this.
    times : array, shape (len(typed),), or None
        The sample, from ``start``, of each character. A word's letters share its span evenly,
        and so do its phones unless they have times of their own.
    has_keys : bool
        Whether ``times`` are those of key presses.
    onset : float
        The second of the recording at which it begins.
    with_rest : tuple of (int, int) or None
        Its ``start`` and ``stop``, moved out over the rest that surrounds it.
    """

    text: str = ""
    typed: str = ""
    times: NDArray[np.float64] | None = None
    has_keys: bool = False
    onset: float = 0.0
    with_rest: tuple[int, int] | None = None

    @property
    def events(self) -> pd.DataFrame:
        """The sentence alone, normalised, so that splits compare what is scored."""
        return make_events([(self.onset, self.duration, self.text, "sentence")])

    def without_bad_spans(self) -> list[Segment]:
        """Return the whole sentence, since `cut_sentences` drops those that meet a bad span."""
        return [self]


def draw_for(text: str) -> float:
    """Return the number from 0 to 1 by which Brain2Qwerty puts a sentence in a split."""
    digest = hashlib.sha256(text.encode()).digest()
    return random.Random(float(int.from_bytes(digest))).random()


def cut_sentences(recordings: Sequence[Recording], alphabet: Alphabet) -> list[Sentence]:
    """Return the usable sentences of ``recordings``, and say how many are not."""
    _check_spelling(recordings, alphabet)
    found = [item for recording in recordings for item in _cut(recording, alphabet)]
    lost = Counter(item for item in found if isinstance(item, str))
    if not (sentences := [item for item in found if isinstance(item, Sentence)]):
        causes = "; ".join(f"{count} {cause}" for cause, count in lost.items())
        raise InputError(
            f"No sentence can be used: {causes}.\nGive each recording an events table "
            "with a sentence's onset, duration and text in each row, timed in seconds."
        )
    keyed = [sentence for sentence in sentences if sentence.has_keys and " " in sentence.text]
    if keyed and not any(" " in sentence.typed for sentence in keyed):
        raise InputError(
            f"{keyed[0]} has several words, but no key is the space bar. Name it space."
        )
    for cause, count in lost.items():
        noun, _, reason = cause.partition(" ")
        total = len(recordings) if noun == "recordings" else len(found) - lost[_NO_SENTENCES]
        leave_out(f"{share(count, total, noun)} {reason}.")
    return sentences


def with_margins(
    recording: Recording,
    onsets: NDArray[np.float64],
    durations: NDArray[np.float64],
    before: float = BEFORE,
    after: float = AFTER,
) -> NDArray[np.int64]:
    """Return ``(n, 2)`` first and last-plus-one samples of sentences, given in order of onset.

    Margins stop halfway to a neighbour, so that no sample belongs to two sentences.
    """
    ends = onsets + durations
    halfway = np.r_[-np.inf, (ends[:-1] + onsets[1:]) / 2, np.inf]
    starts = np.clip(halfway[:-1], onsets - before, onsets)
    stops = np.clip(halfway[1:], ends, ends + after)
    length = recording.epoch_length or recording.signal.n_times
    first = (np.rint(onsets * recording.sfreq) // length * length)[:, None]  # of its epoch
    samples = np.rint(np.stack([starts, stops], axis=1) * recording.sfreq)
    return samples.clip(first, first + length).clip(0, recording.signal.n_times).astype(np.int64)


def _check_spelling(recordings: Sequence[Recording], alphabet: Alphabet) -> None:
    events = pd.concat(recording.events[["text", "kind"]] for recording in recordings)
    is_key = events["kind"] == "key"
    if others := [key for key in events["text"][is_key].unique() if not alphabet.spell_key(key)]:
        logger.info("Keys that are not in the alphabet: %s.", name_some(list(map(repr, others))))
    counts = Counter("".join(events["text"][~is_key & (events["kind"] != "phone")]))
    letters = Counter({c: n for c, n in counts.items() if c.isalpha()})
    lost = Counter({c: n for c, n in letters.items() if not alphabet.spell(c)})
    shown = "".join(character for character, _ in lost.most_common(20))
    if lost.total() > (1 - _MIN_SPELLED) * letters.total():
        raise InputError(f"Most letters are not in the alphabet: {shown}. Set --data.alphabet.")
    if lost:
        logger.warning("These letters are not in the alphabet, and are dropped: %s.", shown)


def _sentence_rows(events: pd.DataFrame) -> pd.DataFrame:
    """Find the sentences, also in a table without ``kind``, whose rows count as words."""
    if (is_sentence := events["kind"] == "sentence").any():
        return events[is_sentence]
    words = events[events["kind"] == "word"]
    if words.empty or any(len(text.split()) > 1 for text in words["text"]):
        return words
    onset, end = words["onset"].min(), (words["onset"] + words["duration"]).max()
    return make_events([(onset, end - onset, " ".join(words["text"]), "sentence")])


def _cut(recording: Recording, alphabet: Alphabet) -> Iterator[Sentence | str]:
    """Yield each sentence, or why it cannot be used."""
    events = recording.events
    if (rows := _sentence_rows(events)).empty:
        yield _NO_SENTENCES
        return
    onsets, durations = rows["onset"].to_numpy(), rows["duration"].to_numpy()
    at, length, texts, kinds = (events[c].to_numpy() for c in ("onset", "duration", "text", "kind"))
    spans = with_margins(recording, onsets, durations).tolist()
    wide_spans = with_margins(recording, onsets, durations, _REST, _REST).tolist()
    for onset, duration, raw, span, (first, last) in zip(
        onsets, durations, rows["text"], spans, wide_spans, strict=True
    ):
        segment = Segment(recording, *span)
        if not (text := alphabet.normalise(raw)):
            yield "sentences have no letters"
        elif not 0 < duration <= MAX_SECONDS or not segment.n_times:
            yield f"sentences do not last from 0 to {MAX_SECONDS:g} s"
        elif onset + duration > recording.duration + AFTER:
            yield "sentences outlast their recording"
        elif _meets_bad_span(segment):
            yield "sentences lie in spans that are marked bad"
        else:
            inside = (at >= onset - _SLACK) & (at <= onset + duration + _SLACK)
            keys, words = inside & (kinds == "key"), inside & (kinds == "word")
            sentence = Sentence(recording, segment.start, segment.stop, text, text, onset=onset)
            near = (at >= first / recording.sfreq) & (at < last / recording.sfreq)
            is_busy = (near & ~inside & (kinds == "key")).any()
            if not (is_busy or _meets_bad_span(Segment(recording, first, last))):
                sentence = replace(sentence, with_rest=(first, last))
            if isinstance(alphabet, Phones):
                own = inside & (at < onset + duration) & (length > 0)
                spoken = (
                    [*zip(texts[of], at[of], at[of] + length[of], strict=True)]
                    for of in (own & (kinds == "word"), own & (kinds == "phone"))
                )
                yield _pronounced(sentence, alphabet, *spoken)
                continue
            typed, seconds = _time_keys(texts[keys], at[keys], alphabet)
            if not (has_keys := bool(typed)):
                typed, seconds = _time_words(texts[words], at[words], length[words], alphabet)
            if has_keys or (typed == text and len(words.nonzero()[0]) > 1):
                times = np.array(seconds) * recording.sfreq - segment.start
                sentence = replace(sentence, typed=typed, times=times, has_keys=has_keys)
            yield sentence


def _meets_bad_span(segment: Segment) -> bool:
    return [piece.n_times for piece in segment.without_bad_spans()] != [segment.n_times]


def _time_keys(
    names: NDArray[np.object_], onsets: NDArray[np.float64], alphabet: Alphabet
) -> tuple[str, list[float]]:
    """Keep the presses of letters and of the space bar."""
    keys = list(map(alphabet.spell_key, names))
    return "".join(keys), [onset for onset, key in zip(onsets, keys, strict=True) if key]


def _time_words(
    names: NDArray[np.object_],
    onsets: NDArray[np.float64],
    durations: NDArray[np.float64],
    alphabet: Alphabet,
) -> tuple[str, list[float]]:
    """Spread each word's letters over its span, and put the spaces between the words."""
    words: list[str] = []
    seconds: list[float] = []
    end = 0.0
    for name, onset, duration in zip(names, onsets, durations, strict=True):
        if (word := alphabet.normalise(name)) and duration > 0:
            seconds += [(end + onset) / 2] * bool(words)
            seconds += (onset + (np.arange(len(word)) + 0.5) * duration / len(word)).tolist()
            words, end = [*words, word], onset + duration
    return " ".join(words), seconds


def _pronounced(
    sentence: Sentence, alphabet: Phones, words: list[Span], phones: list[Span]
) -> Sentence:
    """Transcribe a sentence, and time its labels by the phones' events or else by the words'.

    The lexicon names the phones. Events only choose among its pronunciations and give the
    boundaries, so that misnamed phones, or those of another phone set, do no harm.
    """
    if not all(word in alphabet.words for word in sentence.text.split()):
        return replace(sentence, typed="")
    typed = alphabet.transcribe(sentence.text)
    words = [
        (word, onset + at * (each := (end - onset) / len(parts)), onset + (at + 1) * each)
        for name, onset, end in words
        for parts in [alphabet.normalise(name).split()]  # "well-known" is two words
        for at, word in enumerate(parts)
    ]
    if " ".join(word for word, _, _ in words) != sentence.text:
        if not phones:
            return replace(sentence, typed=typed)
        counts = np.cumsum([0, *map(len, typed.split())])
        edges = np.rint(counts * len(phones) / counts[-1]).astype(int).clip(0, len(phones))
        onsets, ends = np.array([span for _, *span in phones]).T
        starts, stops = onsets[edges[:-1].clip(max=len(phones) - 1)], ends[(edges[1:] - 1).clip(0)]
        words = [*zip(sentence.text.split(), starts, stops, strict=True)]

    chosen: list[str] = []
    seconds: list[float] = []
    for at, (word, onset, end) in enumerate(words):
        own = [(name, start) for name, start, stop in phones if onset <= (start + stop) / 2 < end]
        heard, options = [bare_phone(name) for name, _ in own], alphabet.transcriptions(word)
        distances = [Levenshtein.distance(alphabet.name(each), heard) for each in options]
        chosen.append(options[int(np.argmin(distances)) if own else 0])
        bounds = [onset, *(start for _, start in own[1:]), end]
        middles = (np.arange(len(chosen[-1])) + 0.5) / len(chosen[-1])
        seconds += [(words[at - 1][2] + onset) / 2] * bool(at)
        seconds += np.interp(middles, np.linspace(0, 1, len(bounds)), bounds).tolist()
    times = np.array(seconds) * sentence.recording.sfreq - sentence.start
    return replace(sentence, typed=" ".join(chosen), times=times)
