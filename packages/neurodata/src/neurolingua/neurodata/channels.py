"""Telling brain channels from auxiliary ones, and matching channels between recordings."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.tables import read_text

logger = logging.getLogger(__name__)

# By name, because EDF, BrainVision and bare arrays present these as EEG.
_AUXILIARY = re.compile(
    r"(eeg)?("
    r"(erg|audio|sound|speech|env|trig|sti|status|marker|event|aux|misc|exg|gsr|resp|plet|photo"
    r"|chpi|[a-z]{0,2}(eog|ecg|ekg|emg)|[hv]eo).*"
    r"|(mic|microphone|temp|temperature)\d*)"
)


def channel_key(name: str) -> str:
    """Return ``name`` without case, spaces or punctuation, so that spellings compare equal."""
    return re.sub(r"[\W_]", "", name).casefold()


def read_channel_names(path: Path) -> tuple[str, ...]:
    """Read channel names, one per line or all on one line between commas or tabs."""
    lines = [line for line in read_text(path).splitlines() if line.strip()]
    names = re.split(r"[,;\t]", lines[0]) if len(lines) == 1 else lines
    return tuple(name for cell in names if (name := cell.strip().strip('"')))


def drop_auxiliary(recording: Recording, also: Collection[str] = ()) -> Recording:
    """Leave out the channels with auxiliary names, and those in ``also``."""
    if (names := recording.channels) is None:
        return recording
    dropped = tuple(n for n in names if n in also or _AUXILIARY.fullmatch(channel_key(n)))
    rows = [row for row, name in enumerate(names) if name not in dropped]
    if not rows:
        raise InputError(f"{recording.name} has only auxiliary channels: {name_some(names)}.")
    return replace(_pick(recording, rows), dropped_channels=dropped)


def common_channels(recordings: Sequence[Recording]) -> tuple[str, ...] | None:
    """Return the channels that all named recordings have, or None if none has names."""
    named = [recording for recording in recordings if recording.channels is not None]
    if not named:
        return None
    first = named[0].channels or ()
    shared = {*map(channel_key, first)}
    for recording in named:
        shared &= _rows(recording).keys()
        if 2 * len(shared) < len(first):
            raise InputError(
                f"{recording.name} leaves {len(shared)} channels that all recordings share, of "
                f"the {len(first)} in {named[0].name}. Name the channels alike, or train apart."
            )
    unshared = {n for r in named for n in r.channels or () if channel_key(n) not in shared}
    if unshared:
        logger.warning("Left out, as some recordings lack them: %s.", name_some(sorted(unshared)))
    return tuple(name for name in first if channel_key(name) in shared)


def match_channels(recording: Recording, names: Sequence[str] | None, n_chans: int) -> Recording:
    """Return ``recording`` with the channels ``names``, in their order.

    If either side has no names, the ``n_chans`` channels are taken to be in order.
    """
    if names is None or recording.channels is None:
        if recording.signal.n_chans != n_chans:
            raise InputError(
                f"{recording.name} has {recording.signal.n_chans} channels, not {n_chans}. "
                "Channels without names must agree in number and order."
            )
        return recording
    rows = _rows(recording)
    if missing := [name for name in names if channel_key(name) not in rows]:
        raise InputError(
            f"{recording.name} lacks the channels {name_some(missing)}. "
            "Rename or interpolate them to match the training data."
        )
    return _pick(recording, [rows[channel_key(name)] for name in names])


def _rows(recording: Recording) -> dict[str, int]:
    rows: dict[str, int] = {}
    for row, name in enumerate(recording.channels or ()):
        if rows.setdefault(channel_key(name), row) != row:
            raise InputError(f"{recording.name} has two channels named like '{name}'. Rename one.")
    return rows


def _pick(recording: Recording, rows: Sequence[int]) -> Recording:
    names = recording.channels or ()
    return replace(
        recording, signal=recording.signal.pick(rows), channels=tuple(names[row] for row in rows)
    )
