"""Looking through a source: what is there, and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from neurolingua.neurodata.channels import channel_key
from neurolingua.neurodata.console import name_duration
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.files import digest_file
from neurolingua.neurodata.leaks import check_no_wire
from neurolingua.neurodata.listing import Listing, Skipped
from neurolingua.neurodata.preprocessing.bridging import bridge_bad_spans
from neurolingua.neurodata.preprocessing.settings import Preprocessing, drop_stray_events
from neurolingua.neurodata.preprocessing.trials import compute_features, cut_trials
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.signals import ArraySignal, Finite
from neurolingua.neurodata.stimuli import group_by_stimulus

_SPEECH = Preprocessing(sfreq=64, speech=True)
_features = lru_cache(maxsize=256)(compute_features)
_SHOWN = 20  # lines of each kind; the JSON has all


@dataclass
class Inspection:
    """What was found of one recording. ``error`` says why it cannot be used, if it cannot."""

    name: str
    subject: str
    recording: Recording | None = None
    notes: list[str] = field(default_factory=list)
    error: str | None = None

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
            "simulated": found and found.simulated,
            "notes": self.notes,
            "error": self.error,
        }


def inspect(listing: Listing, scan: bool = True) -> Inspection:
    """Open one recording and, if ``scan``, read all of its samples."""
    result = Inspection(listing.name, listing.subject)
    try:
        result.recording = listing.read()
        result.recording = recording = drop_stray_events(result.recording)
        trial_notes = [note for trial, _ in cut_trials(recording) for note in trial.notes]
        result.notes += dict.fromkeys([*recording.notes, *trial_notes])
        if recording.bad_channels:
            result.notes.append(f"Marked bad: {name_some(recording.bad_channels)}.")
        good = sum(piece.duration for piece in recording.whole().without_bad_spans())
        if recording.bad_spans:
            result.notes.append(f"{recording.duration - good:.1f} s are marked bad.")
        if scan:
            recording = _in_memory(recording)
            result.notes += _scan(recording)
            if recording.modality != "fmri" and (recording.sounds or recording.stimulus):
                for trial in _SPEECH.prepare(recording, _features):
                    check_no_wire(trial.whole())
    except InputError as error:
        result.error = str(error)
    return result


def _in_memory(recording: Recording) -> Recording:
    """Read or compute a short signal once for all checks. Of a long one, they repeat little."""
    if recording.signal.n_times > recording.signal.block_length:
        return recording
    return replace(recording, signal=ArraySignal(recording.signal.read()))


def _scan(recording: Recording) -> list[str]:
    signal, is_fmri = bridge_bad_spans(recording).signal, recording.modality == "fmri"
    if recording.stimulus is not None:
        Finite(recording.stimulus, f"The stimulus of {recording.name}", recording.sfreq).read()
    low, high = np.full((2, signal.n_chans), [[np.inf], [-np.inf]])
    for _, block in (
        signal if is_fmri else Finite(signal, recording.name, recording.sfreq)
    ).blocks():
        low, high = np.minimum(low, block.min(axis=1)), np.maximum(high, block.max(axis=1))
    if is_fmri:
        counts = {"have NaN": np.isnan(low).sum(), "are constant": (low == high).sum()}
        return [f"{n} of {signal.n_chans} voxels {what}." for what, n in counts.items() if n]
    names = recording.channels or [f"row {row}" for row in range(signal.n_chans)]
    flat = [names[row] for row in np.flatnonzero(low == high)]
    flat = [name for name in flat if name not in recording.bad_channels]
    return [f"Flat: {name_some(flat)}."] if flat else []


def summarise(inspections: Sequence[Inspection], skipped: Sequence[Skipped]) -> str:
    """Describe a whole source to a person."""
    usable = [item.recording for item in inspections if item.recording and not item.error]
    lines = [f"{label:11} {text}" for label, text in _overview(usable).items() if text]
    sections = {
        "Skipped": [f"{item.name}: {item.reason}" for item in skipped],
        "Notes": _mismatches(usable)
        + [f"{i.name}: {note}" for i in inspections for note in i.notes],
        "Errors": [item.error for item in inspections if item.error],
    }
    for title, items in sections.items():
        if items:
            shown = items if title == "Skipped" else items[:_SHOWN]
            more = [f"and {len(items) - len(shown)} more; --json lists all"] * (shown != items)
            lines += ["", f"{title} ({len(items)})", *(f"  {item}" for item in shown + more)]
    return "\n".join(lines).strip()


def _overview(recordings: Sequence[Recording]) -> dict[str, str]:
    if not recordings:
        return {"Recordings": "none that can be used"}
    seconds = sum(recording.duration for recording in recordings)
    subjects = sorted({recording.subject for recording in recordings})
    layouts = Counter((r.signal.n_chans, r.modality or "signal", r.sfreq) for r in recordings)
    texts: dict[str, Counter[str]] = defaultdict(Counter)
    for recording in recordings:
        for kind, text in zip(recording.events["kind"], recording.events["text"], strict=True):
            texts[kind][text] += 1
    events = [f"{c.total()} {kind}s ({len(c)} distinct)" for kind, c in sorted(texts.items())]
    featured = [recording.whole() for recording in recordings if recording.stimulus is not None]
    n_stimuli = len({digest_file(sound.path) for r in recordings for sound in r.sounds})
    n_stimuli += len({*group_by_stimulus(featured)})
    return {
        "Recordings": f"{len(recordings)}, {name_duration(seconds)} in all"
        + " (simulated)" * any(recording.simulated for recording in recordings),
        "Subjects": f"{len(subjects)}: {name_some(subjects, limit=12)}",
        "Channels": name_some([f"{n} {kind} at {rate:g} Hz" for n, kind, rate in layouts]),
        "Auxiliary": name_some(
            sorted({name for r in recordings for name in r.dropped_channels}), 12
        ),
        "Events": ", ".join(events) or "none",
        "Stimuli": f"{n_stimuli} distinct" if n_stimuli else "no audio or features",
    }


def _mismatches(recordings: Sequence[Recording]) -> list[str]:
    """Note channels that only some recordings of a modality have."""
    notes = []
    for modality in sorted({recording.modality for recording in recordings}):
        named = [r.channels for r in recordings if r.modality == modality and r.channels]
        counts = Counter(channel_key(name) for names in named for name in names)
        if rare := sorted(
            {n for names in named for n in names if counts[channel_key(n)] < len(named)}
        ):
            notes.append(f"Some recordings lack {name_some(rare)}; training leaves these out.")
    return notes
