"""Confounded designs for brain2text."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from experiments.confounds.design import Design, Row, drift
from neurolingua.brain2text.settings import Search
from neurolingua.neurodata.simulators.language import NOUNS, sentences

SFREQ, N_CHANS = 50, 12
KEYS = " abcdefghijklmnopqrstuvwxyz"

_OPTIONS = (
    f"--data.preprocessing.sfreq={SFREQ}",
    *(f"--data.preprocessing.{name}=null" for name in ("notch", "highpass", "lowpass")),
)
_PROVERBS = [
    *("better late than never", "actions speak louder than words", "practice makes perfect"),
    *("honesty is the best policy", "look before you leap", "the early bird catches the worm"),
    *("all that glitters is not gold", "there is no place like home", "time is money"),
    *("every cloud has a silver lining", "knowledge is power", "rome was not built in a day"),
    *("a friend in need is a friend indeed", "two heads are better than one"),
    *("old habits die hard", "the grass is always greener", "love is blind"),
    "an apple a day keeps the doctor away",
]
_STRONG_PRIOR = (
    f"--model.search.language_model={Search.language_model}",
    f"--data.vocabulary={sorted({*' '.join(_PROVERBS[1::2]).split()})}",
)


def type_out(
    rng: np.random.Generator, texts: Sequence[str], patterns: np.ndarray, subject: str, pause: float
) -> Row:
    """Return white noise plus each key's pattern, ``(n_keys, n_chans)``; words end in a pause."""
    events, now = [], 0.0
    for text in texts:
        gaps = rng.uniform(0.09, 0.13, len(text)) + pause * (np.array([*text]) == " ")
        onsets = now + 1 + gaps.cumsum()
        now = onsets[-1] + 0.05
        events.append((onsets[0], now - onsets[0], text, "sentence"))
        events += [(at, 0.05, key, "key") for at, key in zip(onsets, text, strict=True)]
    table = pd.DataFrame(events, columns=["onset", "duration", "text", "kind"])
    signal = rng.standard_normal((patterns.shape[1], round((now + 1) * SFREQ)))
    keys = table[table["kind"] == "key"]
    for lag, weight in enumerate((0.5, 1, 1, 0.5), start=-1):
        samples = (keys["onset"] * SFREQ).round().astype(int) + lag
        signal[:, samples] += weight * patterns[keys["text"].map(KEYS.index)].T
    return {"recording": signal, "subject": subject, "sfreq": SFREQ, "events": table}


def _responses(rng: np.random.Generator, response: float) -> np.ndarray:
    return 2.5 * response * rng.standard_normal((len(KEYS), N_CHANS))


def length(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """White noise, while two typists type 150 sentences of 3 to 12 words."""
    words = " ".join(itertools.islice(sentences(rng), 300)).split()
    stops = np.cumsum(rng.integers(3, 13, 150))
    texts = [" ".join(words[a:b]) for a, b in itertools.pairwise([0, *stops])]
    patterns = _responses(rng, response)
    for name in "ab":
        yield type_out(rng, rng.permutation(texts).tolist(), patterns, name, 0)


def key_response(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Every key evokes the same response, and a pause comes before each space."""
    texts = [*itertools.islice(sentences(rng), 160)]
    patterns = _responses(rng, response) + 1.5 * rng.standard_normal(N_CHANS)
    yield type_out(rng, texts, patterns, "01", 0.15)


def topics(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """The signal drifts, and the session goes from one topic's words to the next."""
    texts = [
        " ".join(rng.choice(nouns.split()[:5], 5)) for nouns in NOUNS.values() for _ in range(30)
    ]
    row = type_out(rng, [*dict.fromkeys(texts)], _responses(rng, response), "01", 0)
    slow = drift(rng, N_CHANS, 1 + row["recording"].shape[1] // SFREQ, 30).repeat(SFREQ, axis=1)
    yield row | {"recording": row["recording"] + 2 * slow[:, : row["recording"].shape[1]]}


def key_codes(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Five binary lines, among the channels, spell each key."""
    bits = 1e3 * (np.arange(1, 1 + len(KEYS))[:, None] >> np.arange(5) & 1)
    texts = [*itertools.islice(sentences(rng), 100)]
    yield type_out(rng, texts, np.hstack([_responses(rng, response), bits]), "01", 0)


def proverbs(rng: np.random.Generator, response: float) -> Iterator[Row]:
    """Timing shows, a language model knows the test sentences, and only their words are allowed."""
    patterns = _responses(rng, response) + 1.5 * rng.standard_normal(N_CHANS)
    train = [*itertools.islice(sentences(rng), 100)]
    for split, texts in (("train", train), ("val", _PROVERBS[::2]), ("test", _PROVERBS[1::2])):
        yield type_out(rng, texts, patterns, "01", 0.15) | {"split": split}


DESIGNS = [
    Design("brain2text", length, (*_OPTIONS, "--trainer.max_epochs=1")),
    *(Design("brain2text", rows, _OPTIONS) for rows in (key_response, topics)),
    Design("brain2text", proverbs, (*_OPTIONS, *_STRONG_PRIOR)),
    Design("brain2text", key_codes, _OPTIONS, is_decidable=False),
]
