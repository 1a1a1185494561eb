"""SpanishBCBL's logs: what was shown and typed, and when that was on the recording's clock."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.recordings.events import make_events

DIGIT, OTHER_KEY = "#", "*"
_BACKSPACE, _WORD, _RETURN, _ENYE = 8, 10, 13, 192  # keys have Windows' virtual key codes
_N_PRACTICE = 2
_MAX_UNMATCHED = 650
_TOLERANCE = 0.05  # s between a trigger and where its neighbours put it
_NEIGHBOURS = 51  # more than a trial's words, which share a code and can all be paired wrongly
_RAMP_STEPS, _RAMP_GAP = 10, 0.03  # at least so many rising codes, at most so many seconds apart
# Brain2Qwerty's corrections: in a prompt that has the first text, the second becomes the third.
_PATCHES = (("ninos mayores", "acaba", "acaban"), ("jugador", "pelota", "pelot"))

Times = NDArray[np.float64]
Codes = NDArray[np.int64]


@dataclass(frozen=True)
class _Entry:
    """A word that was shown or a key that was pressed, in seconds on the log's clock."""

    time: float
    code: int
    trial: int
    text: str
    duration: float = 0.0


def read_typing(logs: Sequence[Path], triggers: Sequence[tuple[float, int]]) -> pd.DataFrame:
    """Return the events of the one of ``logs`` that fits a recording, timed by its triggers.

    ``triggers`` are (second, code), in order. The events have the further column ``trial``, and
    their ``attrs["log"]`` is the log that fits.
    """
    times, codes = _without_ramp(triggers)
    fits = []
    for path in logs:
        prompts, entries = _read_log(path)
        fits.append((path, prompts, entries, _align(entries, times, codes)))
    path, prompts, entries, onsets = max(fits, key=lambda fit: np.isfinite(fit[3]).sum())
    n_unmatched = np.isnan(onsets).sum()
    if n_unmatched >= min(_MAX_UNMATCHED, len(entries) / 2):
        raise InputError(
            f"{n_unmatched} of the {len(entries)} keys and words in {path} have no trigger. "
            "Check that this is the block's log, and that the recording is whole."
        )
    events = _events(prompts, entries, onsets)
    events.attrs["log"] = path
    if n_unmatched:
        events.attrs["note"] = (
            f"Dropped {n_unmatched} of {len(entries)} keys and words without a trigger."
        )
    return events


def _read_log(path: Path) -> tuple[list[str], list[_Entry]]:
    """Return the prompt of each trial, and all that sent a trigger, in order."""
    from scipy.io import loadmat

    prompts, entries = [], []
    with reading(path, "a typing log"):
        log = loadmat(path, squeeze_me=True, struct_as_record=False)["pr_trials"]
        trials = itertools.zip_longest(log.sequence, log.key, log.rsvp, fillvalue=())
        for trial, cells in enumerate(trials):
            prompt, keys, words = map(np.ravel, cells)  # squeezing leaves a lone element bare
            prompts.append(_patch(_normalise(prompt)))
            entries += [_Entry(float(w.t), _WORD, trial, _normalise(w.stim)) for w in words]
            entries += _presses(keys.tolist(), trial)
    return prompts, sorted(entries, key=attrgetter("time"))


def _presses(keys: list[Any], trial: int) -> Iterator[_Entry]:
    """Yield each press, which lasts until that key's next release, or else no time."""
    releases: dict[int, float] = {}
    for key in reversed(keys):
        time, code = float(key.Time), int(key.Keycode)
        if key.Pressed:
            yield _Entry(time, code, trial, _character(code), releases.get(code, time) - time)
        else:
            releases[code] = time


def _character(code: int) -> str:
    if code == _ENYE:  # prompts lose their accents too
        return "n"
    if re.fullmatch("[A-Z ]", character := chr(code)):
        return character.lower()
    return DIGIT if "0" <= character <= "9" else OTHER_KEY


def _normalise(cell: Any) -> str:
    """Return a text in lower case, without accents, byte-order marks or punctuation."""
    text = unicodedata.normalize("NFD", " ".join(np.ravel(cell)).lower())
    return " ".join(re.sub(r"[\u0300-\u036f\ufeff,.!?;:_-]", "", text).split())


def _patch(prompt: str) -> str:
    for context, old, new in _PATCHES:
        if context in prompt:
            prompt = re.sub(rf"\b{old}\b", new, prompt)
    return prompt


def _without_ramp(triggers: Sequence[tuple[float, int]]) -> tuple[Times, Codes]:
    """Drop the test of the trigger line, which sends all codes in quick succession."""
    from scipy.ndimage import binary_opening

    times, codes = np.reshape(triggers, (-1, 2)).T
    is_step = (np.diff(codes, prepend=np.nan) == 1) & (np.diff(times, prepend=0) < _RAMP_GAP)
    is_ramp = binary_opening(is_step, np.ones(_RAMP_STEPS))  # "st" can be typed as fast
    return times[~is_ramp], codes[~is_ramp].astype(np.int64)


def _align(entries: Sequence[_Entry], times: Times, codes: Codes) -> Times:
    """Return the time of each entry's trigger, or NaN.

    The clocks drift apart, so codes are paired by their order first. That cannot tell a trigger
    from a stray one with its code, or which of "ll" was lost. So the pairs only give the
    local offset between the clocks, and each entry then takes the nearest trigger with its code.
    """
    from rapidfuzz.distance import Levenshtein
    from scipy.ndimage import median_filter

    onsets = np.full(len(entries), np.nan)
    logged = np.array([entry.time for entry in entries])
    blocks = Levenshtein.editops([e.code for e in entries], codes.tolist()).as_matching_blocks()
    pairs = [(block.a + step, block.b + step) for block in blocks for step in range(block.size)]
    if not pairs:
        return onsets
    in_log, in_recording = np.transpose(pairs)
    offsets = median_filter(times[in_recording] - logged[in_log], _NEIGHBOURS, mode="mirror")
    expected = logged + np.interp(logged, logged[in_log], offsets)
    is_free = np.ones(len(times), dtype=bool)
    for index, entry in enumerate(entries):
        errors = np.where(is_free & (codes == entry.code), abs(times - expected[index]), np.inf)
        if errors[nearest := errors.argmin()] < _TOLERANCE:
            onsets[index], is_free[nearest] = times[nearest], False
    return onsets


def _events(prompts: Sequence[str], entries: Sequence[_Entry], onsets: Times) -> pd.DataFrame:
    """Return words, keys, and per trial a sentence from the first press to the last release."""
    rows = []
    for trial, prompt in enumerate(prompts[_N_PRACTICE:], _N_PRACTICE):
        timed = [
            (onset, entry)
            for onset, entry in zip(onsets.tolist(), entries, strict=True)
            if entry.trial == trial and not np.isnan(onset)
        ]
        keys = [
            (onset, entry.duration, entry.text, "key")
            for onset, entry in timed
            if entry.duration > 0 and entry.code not in (_BACKSPACE, _RETURN)
        ]
        events = [(onset, 0.0, e.text, "word") for onset, e in timed if e.code == _WORD and e.text]
        if keys and prompt:
            start, end = keys[0][0], max(onset + duration for onset, duration, *_ in keys)
            events += [(start, end - start, prompt, "sentence"), *keys]
        rows += [(event, trial) for event in events]
    rows.sort(key=lambda row: row[0][0])
    return make_events(event for event, _ in rows).assign(trial=[trial for _, trial in rows])
