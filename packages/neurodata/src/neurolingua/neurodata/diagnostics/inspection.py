"""Looking through a source: what is there, and what is wrong with it."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.formats.triggers import count_triggers
from neurolingua.neurodata.io.console import name_duration
from neurolingua.neurodata.io.files import digest_file
from neurolingua.neurodata.preprocessing.artefacts import centre_and_spread
from neurolingua.neurodata.preprocessing.breaks import bridge_bad_spans
from neurolingua.neurodata.preprocessing.cleaning import Cleaner, can_clean
from neurolingua.neurodata.preprocessing.settings import PRESETS, Preprocessing, drop_stray_events
from neurolingua.neurodata.preprocessing.trials import compute_features, cut_trials
from neurolingua.neurodata.preprocessing.trigger_lines import check_no_trigger_line
from neurolingua.neurodata.readers.bids import count_codes
from neurolingua.neurodata.recordings.channels import pair_channels
from neurolingua.neurodata.recordings.corrected import Corrected, as_stored, before_projection
from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import ArraySignal, Finite
from neurolingua.neurodata.splitting.leaks import check_no_stimulus_channel
from neurolingua.neurodata.splitting.stimuli import group_by_stimulus

_SPEECH = Preprocessing(sfreq=64, speech=True)
_FILTERS = replace(PRESETS["shine"], clean=False)  # what cleaning is tried after
_MIN_SFREQ = 16.0  # Hz; a slower signal is no EEG
_features = lru_cache(maxsize=256)(compute_features)
_LOUD = 5.0  # times the changes of the typical channel, where cleaning cannot judge
_SHOWN = 20  # lines of each kind; the JSON has all


@dataclass
class Inspection:
    """What was found of one recording. ``error`` says why it cannot be used, if it cannot."""

    name: str
    subject: str
    recording: Recording | None = None
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    ignored_columns: Sequence[str] = ()
    triggers: dict[str, int] = field(default_factory=dict)  # of the whole file
    suspect_channels: dict[str, str] = field(default_factory=dict)  # "noisy" or "flat", by name
    cleaning: Sequence[str] = ()

    def to_dict(self) -> dict[str, object]:
        """Return JSON values; those that an error left unknown are None."""
        found = self.recording
        return {
            "name": self.name,
            "subject": self.subject,
            "session": found and found.session,
            "modality": found and found.modality,
            "n_channels": found and found.signal.n_chans,
            "sfreq": found and float(found.sfreq),
            "duration": found and float(found.duration),
            "n_events": found and len(found.events),
            "n_sounds": found and len(found.sounds),
            "auxiliary_channels": found and found.dropped_channels,
            "suspect_channels": self.suspect_channels,
            "cleaning": self.cleaning,
            "triggers": self.triggers,
            "ignored_columns": self.ignored_columns,
            "simulated": found and found.simulated,
            "notes": self.notes,
            "error": self.error,
        }


def inspect(listings: Iterable[Listing], scan: bool = True) -> list[Inspection]:
    """Open each recording and, if ``scan``, read all of its samples."""
    count = cache(count_triggers)  # trials share a file
    return [_inspect(listing, scan, count) for listing in listings]


def _inspect(listing: Listing, scan: bool, count: Callable[[str], dict[str, int]]) -> Inspection:
    result = Inspection(listing.name, listing.subject)
    result.ignored_columns = listing.details.get("ignored_columns", ())
    try:
        result.recording = listing.read()
        result.recording = recording = drop_stray_events(result.recording)
        result.ignored_columns = recording.ignored_columns or result.ignored_columns
        trial_notes = [note for trial, _ in cut_trials(recording) for note in trial.notes]
        result.notes += dict.fromkeys([*recording.notes, *trial_notes])
        if recording.bad_channels:
            result.notes.append(f"Marked bad: {name_some(recording.bad_channels)}.")
        good = sum(piece.duration for piece in recording.whole().without_bad_spans())
        if any(start < stop for start, stop in recording.bad_spans):
            result.notes.append(f"{recording.duration - good:.1f} s are marked bad.")
        if breaks := [f"{start:.5g} s" for start, stop in recording.bad_spans if start == stop]:
            result.notes.append(f"The recording has breaks, at {name_some(breaks)}.")
        if scan:
            result.triggers = count(recording.origin)
            if tables := listing.details.get("events"):
                result.triggers = result.triggers | count_codes(Path(tables[-1]))
            recording = _in_memory(recording)
            _scan(recording, result)
            check_no_trigger_line(recording, recording)
            if (
                recording.modality not in ("fmri", "emg", "spikes")
                and recording.sfreq >= _MIN_SFREQ
            ):
                _find_suspects(recording, result)
            if recording.modality != "fmri" and (recording.sounds or recording.stimulus):
                for trial in _SPEECH.prepare(recording, _features):
                    check_no_stimulus_channel(trial.whole())
    except InputError as error:
        result.error = str(error)
    return result


def _in_memory(recording: Recording) -> Recording:
    """Read or compute a short signal once for all checks. Of a long one, they repeat little."""
    if isinstance(signal := recording.signal, Corrected) or signal.n_times > signal.block_length:
        return recording
    return replace(recording, signal=ArraySignal(recording.signal.read()))


def _scan(recording: Recording, result: Inspection) -> None:
    signal, is_fmri = bridge_bad_spans(as_stored(recording)).signal, recording.modality == "fmri"
    if recording.stimulus is not None:
        Finite(recording.stimulus, f"The stimulus of {recording.name}", recording.sfreq).read()
    low, high = np.full((2, signal.n_chans), [[np.inf], [-np.inf]])
    signal = signal if is_fmri else Finite(signal, recording.name, recording.sfreq)
    for _, block in signal.blocks():
        low, high = np.minimum(low, block.min(axis=1)), np.maximum(high, block.max(axis=1))
    if is_fmri:
        counts = {"have NaN": np.isnan(low).sum(), "are constant": (low == high).sum()}
        result.notes += [f"{n} of {signal.n_chans} voxels {is_}." for is_, n in counts.items() if n]
        return
    flat = itertools.compress(recording.row_names, low == high)
    if names := [name for name in flat if name not in recording.bad_channels]:
        result.suspect_channels = dict.fromkeys(names, "flat")
        result.notes.append(f"Flat: {name_some(names)}.")


def _find_suspects(recording: Recording, result: Inspection) -> None:
    """Try cleaning; of the channels that it does not cover, name those that change most."""
    cleaned: list[list[int]] = []
    if can_clean(recording):
        unprojected, projectors = before_projection(recording)
        cleaner = Cleaner(_FILTERS.prepare_signal(unprojected), recording.sfreq, projectors)
        deque(cleaner.blocks(), maxlen=0)
        result.cleaning, cleaned = cleaner.describe(), cleaner.groups
        result.suspect_channels |= {n: k for k in ("flat", "noisy") for n in cleaner.found(k)}
    types = np.array(recording.channel_types or ("eeg",) * recording.signal.n_chans)
    if not (others := {*types} - {types[rows[0]] for rows in cleaned}):
        return
    blocks = bridge_bad_spans(as_stored(recording)).signal.blocks()
    sizes = np.median([centre_and_spread(np.diff(b, prepend=b[:, :1]).T)[1] for _, b in blocks], 0)
    for kind in others:
        typical = np.quantile(sizes[types == kind], 0.5, method="lower")
        is_noisy = (types == kind) & (sizes > _LOUD * typical) & (typical > 0)
        names = itertools.compress(recording.row_names, is_noisy)
        result.suspect_channels |= dict.fromkeys(names, "noisy")


def summarise(inspections: Sequence[Inspection], skipped: Sequence[Skipped]) -> str:
    """Describe a whole source to a person."""
    usable = [item.recording for item in inspections if item.recording and not item.error]
    overview = _overview(usable) | _findings(inspections)
    lines = [f"{label:11} {text}" for label, text in overview.items() if text]
    sections = {
        "Default cleaning": [
            f"{i.name}: {' '.join(i.cleaning)}" for i in inspections if i.cleaning
        ],
        "Skipped": [f"{item.name}: {item.reason}" for item in skipped],
        "Notes": _mismatches(usable) + _notes(inspections),
        "Errors": [item.error for item in inspections if item.error],
    }
    for title, items in sections.items():
        if items:
            shown = items if title == "Skipped" else items[:_SHOWN]
            more = [f"and {len(items) - len(shown)} more; --json lists all"] * (shown != items)
            lines += ["", f"{title} ({len(items)})", *(f"  {item}" for item in shown + more)]
    return "\n".join(lines).strip()


def _notes(inspections: Sequence[Inspection]) -> list[str]:
    """List each recording's notes. One that holds for all of three or more is given once."""
    counts, n = Counter(note for item in inspections for note in {*item.notes}), len(inspections)
    pairs = ((item.name, note) for item in inspections for note in item.notes)
    lines = (f"{'Every recording' if counts[t] == n > 2 else name}: {t}" for name, t in pairs)
    return [*dict.fromkeys(lines)]


def _overview(recordings: Sequence[Recording]) -> dict[str, str]:
    if not recordings:
        return {"Recordings": "none that can be used"}
    seconds = sum(recording.duration for recording in recordings)
    subjects = sorted({recording.subject for recording in recordings})
    layouts = Counter((r.signal.n_chans, r.modality or "signal", r.sfreq) for r in recordings)
    table = pd.concat([r.events[["kind", "text"]] for r in recordings], ignore_index=True)
    if {*table["kind"]} == {"word"} and table["text"].str.contains(" ").mean() > 0.5:
        table["kind"] = "sentence"  # a table without kinds
    texts = table.groupby("kind")["text"]
    events = [f"{len(own)} {kind}s ({own.nunique()} distinct)" for kind, own in texts]
    featured = [recording.whole() for recording in recordings if recording.stimulus is not None]
    n_stimuli = len({digest_file(sound.path) for r in recordings for sound in r.sounds})
    n_stimuli += len({*group_by_stimulus(featured)})
    return {
        "Recordings": f"{len(recordings)}, {name_duration(seconds)} in all"
        + " (simulated)" * any(recording.simulated for recording in recordings),
        "Subjects": f"{len(subjects)}: {name_some(subjects, limit=12)}",
        "Channels": name_some([f"{n} {kind} at {rate:g} Hz" for n, kind, rate in layouts]),
        "Auxiliary": name_some(sorted({n for r in recordings for n in r.dropped_channels}), 12),
        "Events": ", ".join(events) or "none",
        "Stimuli": f"{n_stimuli} distinct" if n_stimuli else "no audio or features",
    }


def _findings(inspections: Sequence[Inspection]) -> dict[str, str]:
    of_files = {item.recording.origin: item.triggers for item in inspections if item.recording}
    triggers = sum(map(Counter, of_files.values()), Counter[str]())
    suspects = Counter(pair for item in inspections for pair in item.suspect_channels.items())
    where = f" in {{}} of {len(inspections)}" * (len(inspections) > 1)
    channels = [f"{name} ({kind}{where.format(n)})" for (name, kind), n in suspects.most_common()]
    ignored = [*dict.fromkeys(name for item in inspections for name in item.ignored_columns)]
    return {
        "Triggers": name_some([f"{code} ({n}x)" for code, n in triggers.items()], 2 * _SHOWN),
        "Suspect": "channels " * bool(channels) + name_some(channels, _SHOWN),
        "Ignored": "columns " * bool(ignored) + ", ".join(ignored),
    }


def _mismatches(recordings: Sequence[Recording]) -> list[str]:
    """Note channels that only some recordings of a modality have."""
    notes = []
    for modality in sorted({recording.modality for recording in recordings}):
        named = [r.channels for r in recordings if r.modality == modality and r.channels]
        pairs = itertools.permutations({*named}, 2)
        if rare := sorted({n for a, b in pairs for n in {*a} - {*pair_channels(a, b)}}):
            notes.append(f"Some recordings lack {name_some(rare)}; training leaves these out.")
    return notes
