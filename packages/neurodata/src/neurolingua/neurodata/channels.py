"""Telling brain channels from auxiliary ones, and matching channels between recordings."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.tables import read_text

logger = logging.getLogger(__name__)

MODALITIES = {"eeg": "eeg", "mag": "meg", "grad": "meg", "ecog": "ieeg", "seeg": "ieeg"}

# By name, because EDF, BrainVision and bare arrays present these as EEG.
_AUXILIARY = re.compile(
    r"(eeg)?("
    r"(erg|audio|sound|speech|env|trig|sti|status|marker|event|aux|misc|exg|gsr|resp|plet|photo"
    r"|chpi|[a-z]{0,2}(eog|ecg|ekg|emg)|[hv]eo).*"
    r"|(mic|microphone|temp|temperature)\d*)"
)


@lru_cache(maxsize=4096)
def channel_key(name: str) -> str:
    """Return ``name`` without case, spaces or punctuation, so that spellings compare equal."""
    return re.sub(r"(?<!\d)[\W_]+|[\W_]+(?![\d\W_])", "", name).casefold()  # 1.5 is not 15


def read_channel_names(path: Path) -> tuple[str, ...]:
    """Read channel names, one per line or all on one line between commas or tabs."""
    lines = [line for line in read_text(path).splitlines() if line.strip()]
    names = re.split(r"[,;\t]", lines[0]) if len(lines) == 1 else lines
    return tuple(name for cell in names if (name := cell.strip().strip('"')))


def drop_auxiliary(recording: Recording) -> Recording:
    """Leave out the channels whose type or name says that they are not the signal."""
    if (names := recording.channels) is None or recording.modality in ("emg", "fmri"):
        return recording
    types = recording.channel_types or ("eeg",) * len(names)
    is_kept = [
        kind in MODALITIES and not _AUXILIARY.fullmatch(channel_key(name))
        for name, kind in zip(names, types, strict=True)
    ]
    if not any(is_kept):
        raise InputError(
            f"{recording.name} has no EEG or MEG channels, only {name_some(names)}. "
            "If they are muscle signals, give the modality as emg."
        )
    dropped = tuple(name for name, kept in zip(names, is_kept, strict=True) if not kept)
    kept = pick_channels(recording, [row for row, kept in enumerate(is_kept) if kept])
    return replace(kept, dropped_channels=recording.dropped_channels + dropped)


def choose_channels(recording: Recording, choice: str) -> Recording:
    """Keep one type of channel (``eeg``, ``meg``, ``mag``, ``grad``), or names between commas."""
    if choice.lower() not in {*MODALITIES, *MODALITIES.values()}:
        return pick_channels(
            recording, [*dict.fromkeys(find_channels(recording, choice.split(",")))]
        )
    choice = choice.lower()
    types = recording.channel_types or (recording.modality,) * recording.signal.n_chans
    rows = [row for row, kind in enumerate(types) if choice in (kind, MODALITIES.get(kind))]
    if not rows:
        raise InputError(
            f"{recording.name} has no channels known to be {choice}. Choose other channels, "
            "or give its modality."
        )
    return pick_channels(recording, rows)


def with_montage(recording: Recording, montage: str) -> Recording:
    """Take positions from one of MNE's montages, and names too if the channels have none."""
    import mne

    known = {name.lower(): name for name in mne.channels.get_builtin_montages()}
    try:
        standard = mne.channels.make_standard_montage(known.get(montage.lower(), montage))
    except ValueError as error:
        raise InputError(f"montage must be one of {', '.join(known.values())}.") from error
    places = mne.channels.transform_to_head(standard).get_positions()["ch_pos"]
    names = recording.channels or tuple(places)
    if len(names) != recording.signal.n_chans:
        raise InputError(
            f"{recording.name} has {recording.signal.n_chans} unnamed channels, and {montage} "
            f"has {len(names)}. Give the channels' names."
        )
    by_key = {channel_key(name): place for name, place in places.items()}
    positions = np.array([by_key.get(channel_key(name), [np.nan] * 3) for name in names])
    if np.isnan(positions).all():
        raise InputError(f"{montage} has none of the channels {name_some(names)}.")
    if recording.positions is not None:
        positions = np.where(np.isnan(positions), recording.positions, positions)
    return replace(recording, channels=names, positions=positions)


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
    return pick_channels(recording, find_channels(recording, names))


def find_channels(recording: Recording, names: Sequence[str]) -> list[int]:
    """Return the row of each of ``names``."""
    rows = _rows(recording)
    if missing := [name for name in names if channel_key(name) not in rows]:
        raise InputError(
            f"{recording.name} lacks the channels {name_some(missing)}. "
            "Check their names, or interpolate them."
        )
    return [rows[channel_key(name)] for name in names]


def pick_channels(recording: Recording, rows: Sequence[int]) -> Recording:
    """Keep the channels at ``rows``, with all that is known of them."""
    names, types, positions = recording.channels, recording.channel_types, recording.positions
    types = types and tuple(types[row] for row in rows)
    modality = "+".join(sorted({MODALITIES[kind] for kind in types or () if kind in MODALITIES}))
    return replace(
        recording,
        signal=recording.signal.pick(rows),
        modality=modality or recording.modality,
        channels=names and tuple(names[row] for row in rows),
        channel_types=types,
        positions=None if positions is None else positions[list(rows)],
    )


def _rows(recording: Recording) -> dict[str, int]:
    rows: dict[str, int] = {}
    for row, name in enumerate(recording.channels or ()):
        if rows.setdefault(channel_key(name), row) != row:
            raise InputError(f"{recording.name} has two channels named like '{name}'. Rename one.")
    return rows
