"""Telling brain channels from auxiliary ones, and matching channels between recordings."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.io.tables import read_list
from neurolingua.neurodata.recordings.corrected import Corrected
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Floats, Signal
from neurolingua.neurodata.recordings.windows import grouped

logger = logging.getLogger(__name__)

MODALITIES = {"eeg": "eeg", "mag": "meg", "grad": "meg", "ecog": "ieeg", "seeg": "ieeg"}

# By name, because EDF, BrainVision and bare arrays present these as EEG.
_AUXILIARY = re.compile(
    r"(eeg)?("
    r"(erg|audio|sound|speech|env|trig|sti|status|marker|event|aux|misc|exg|gsr|resp|plet|photo"
    r"|chpi|.*(eog|ecg|ekg)|[a-z]{0,2}emg|[hv]eo).*"
    r"|(mic|microphone|temp|temperature|eda|ppg|spo2)\d*"
    # What headsets store beside the signal: clocks, motion, signal quality and derived values.
    r"|(packet|sample)?(counter|index)|time(s|ms)?|(or|original)?timestamp.*|sync|interpolated"
    r"|(gyro|accel|battery|imped|fwbuffer|fwclock|highbit|saturation|validation).*|(acc|gyr|mag)[xyz]"
    r"|[xyz]dir|(raw)?cq|(left|right)aux)"
)
# As in CQ_AF3, MOT.Q0 and PM.Focus, but not the depth electrode's contact PM_a1.
_HEADSET_GROUP = re.compile(r"(?i)(cq|eq|hsi|pow)[._ ]\D|mot[._ ]q\d|(mot|pm)[._ ]\D+$")
_MUSCLE = re.compile("emg|exg|aux|misc")  # inputs to which EMG electrodes may be wired
# What exporters write around a site: "EEG Fp1-REF", and CTF's serial number in "MLC11-606".
_AROUND_SITE = re.compile(r"^(eeg|pol)[\W_]+|[\W_](ref|le|avg)$|(?<=\d)-\d{3,4}$", re.IGNORECASE)
_RENAMED_SITES = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}  # from 10-20 to 10-10


@lru_cache(maxsize=4096)
def channel_key(name: str) -> str:
    """Return ``name`` without case, spaces or punctuation, so that spellings compare equal."""
    return re.sub(r"(?<!\d)[\W_]+|[\W_]+(?![\d\W_])", "", name).casefold()  # 1.5 is not 15


def pair_channels(names: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """Map each of ``names`` that is among ``others`` to its spelling there.

    Equal names pair first, and then two names for one site, such as T3 and ``EEG T7-REF``.
    """
    pairs: dict[str, str] = {}
    for key in channel_key, _site, lambda name: _RENAMED_SITES.get(site := _site(name), site):
        taken = {*pairs.values()}
        free = grouped((other for other in others if other not in taken), key)
        for name in names:
            if name not in pairs and len(found := free.get(key(name), [])) == 1:
                pairs[name] = found[0]
        if len(pairs) == len(names):
            break
    return pairs


def _site(name: str) -> str:
    return channel_key(_AROUND_SITE.sub("", name.strip()))


def is_auxiliary(name: str) -> bool:
    """Tell whether a channel's name says that it is not brain signal."""
    return bool(_AUXILIARY.fullmatch(_site(name)) or _HEADSET_GROUP.match(name))


def is_trigger(name: str) -> bool:
    """Tell whether a channel's name says that it holds trigger codes."""
    return bool(re.fullmatch(r"(trig|marker|event|status).*", _site(name)))


def read_channel_names(path: Path) -> tuple[str, ...]:
    """Read channel names, one per line, all on one line between commas or tabs, or a column."""
    listed = read_list(path, r"(ch(an(nel)?)?s?[ _]?)?(name|label)s?|(channel|electrode)s?")
    lines = [line for line in listed if line.strip()]
    names = re.split(r"[,;\t]", lines[0]) if len(lines) == 1 else lines
    return tuple(name for cell in names if (name := cell.strip().strip('",;')))


def drop_auxiliary(recording: Recording) -> Recording:
    """Leave out the channels whose type or name says that they are not the signal."""
    if (names := recording.channels) is None or recording.modality == "fmri":
        return recording
    types = recording.channel_types or ("eeg",) * len(names)
    is_kept = [
        (not is_auxiliary(name) or _MUSCLE.search(name.lower()))
        if recording.modality == "emg"
        else (kind in MODALITIES and not is_auxiliary(name))
        for name, kind in zip(names, types, strict=True)
    ]
    if not any(is_kept):
        raise InputError(
            f"{recording.name} has no EEG or MEG channels, only {name_some(names)}. "
            "If they are muscle signals, give the modality as emg."
        )
    kept = pick_channels(recording, [row for row, kept in enumerate(is_kept) if kept])
    if not (rows := [row for row, kept in enumerate(is_kept) if not kept]):
        return kept
    dropped = (*recording.dropped_channels, *(names[row] for row in rows))
    auxiliary = recording.signal.pick(rows)
    if recording.auxiliary:
        auxiliary = _stack(recording.auxiliary, auxiliary)
    return replace(kept, dropped_channels=dropped, auxiliary=auxiliary)


def with_auxiliary(recording: Recording, names: Sequence[str]) -> Recording:
    """Append, as EEG, those of ``names`` that `drop_auxiliary` left out, such as mastoids."""
    if not (auxiliary := recording.auxiliary) or (own := recording.channels) is None:
        return recording
    dropped = recording.dropped_channels[-auxiliary.n_chans :]
    found = {*pair_channels(names, (*own, *dropped)).values()}
    if not (rows := [row for row, name in enumerate(dropped) if name in found - {*own}]):
        return recording
    types, positions = recording.channel_types, recording.positions
    return replace(
        recording,
        signal=_stack(recording.signal, auxiliary.pick(rows)),
        channels=(*own, *(dropped[row] for row in rows)),
        bad_channels=(*recording.bad_channels, *sorted(found & {*recording.bad_auxiliary})),
        channel_types=types and types + ("eeg",) * len(rows),
        positions=None if positions is None else np.vstack([positions, [[np.nan] * 3] * len(rows)]),
    )


def _stack(upper: Signal, lower: Signal) -> Signal:
    if not (isinstance(upper, Corrected) and isinstance(lower, Corrected)):
        return _Stacked(upper, lower)
    return Corrected(
        _Stacked(upper.source, lower.source),
        _Stacked(upper.stored, lower.stored),
        _Stacked(upper.unprojected, lower.unprojected),
        np.vstack([upper.projectors, lower.projectors]),
    )


class _Stacked(Signal):
    """The channels of one signal, and below them those of another."""

    def __init__(self, upper: Signal, lower: Signal) -> None:
        self.upper, self.lower = upper, lower
        self.n_chans, self.n_times = upper.n_chans + lower.n_chans, upper.n_times

    def _read(self, start: int, stop: int) -> Floats:
        return np.vstack([self.upper.read(start, stop), self.lower.read(start, stop)])


def choose_channels(recording: Recording, choice: str) -> Recording:
    """Keep one type of channel (``eeg``, ``meg``, ``mag``, ``grad``), or names between commas."""
    if choice.lower() not in {*MODALITIES, *MODALITIES.values()}:
        named = find_channels(recording, choice.split(","))
        return pick_channels(recording, [*dict.fromkeys(named)])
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
    sites = pair_channels(names, [*places])
    if not sites and montage.lower().startswith("biosemi"):  # named by their pins, A1 to B32
        pins = {f"{chr(65 + at // 32)}{at % 32 + 1}": site for at, site in enumerate(places)}
        sites = {name: pins[pin] for name, pin in pair_channels(names, [*pins]).items()}
    positions = np.array([places[sites[name]] if name in sites else [np.nan] * 3 for name in names])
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
    shared, pairings = {*first}, [_find_rows(recording, first) for recording in named]
    for recording, rows in zip(named, pairings, strict=True):
        shared &= rows.keys()
        if 2 * len(shared) < len(first):
            raise InputError(
                f"{recording.name} leaves {len(shared)} channels that all recordings share, of "
                f"the {len(first)} in {named[0].name}. Name the channels alike, or train apart."
            )
    unshared: set[str] = set()
    for recording, rows in zip(named, pairings, strict=True):
        kept = {rows[name] for name in shared}
        unshared |= {name for row, name in enumerate(recording.channels or ()) if row not in kept}
    if unshared:
        logger.warning("Left out, as some recordings lack them: %s.", name_some(sorted(unshared)))
    return tuple(name for name in first if name in shared)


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
    rows = _find_rows(recording, names)
    if missing := [name for name in names if name not in rows]:
        raise InputError(
            f"{recording.name} lacks the channels {name_some(missing)}. "
            "Check their names, or interpolate them."
        )
    return [rows[name] for name in names]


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


def _find_rows(recording: Recording, names: Sequence[str]) -> dict[str, int]:
    rows: dict[str, int] = {}
    for row, name in enumerate(recording.channels or ()):
        if rows.setdefault(channel_key(name), row) != row:
            raise InputError(f"{recording.name} has two channels named like '{name}'. Rename one.")
    pairs = pair_channels(names, recording.channels or ())
    return {name: rows[channel_key(other)] for name, other in pairs.items()}
