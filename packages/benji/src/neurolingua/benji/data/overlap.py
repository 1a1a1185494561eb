"""Keeping the parts of a split from sharing a stretch of signal."""

import bisect
from collections import defaultdict
from collections.abc import Sequence

from neurolingua.benji.data.trials import Trial, Trials
from neurolingua.neurodata.recordings.recording import PARTS
from neurolingua.neurodata.splitting.signal_fingerprints import Fingerprints

HAEMODYNAMIC_SPAN = 16.0  # s over which fMRI volumes are not independent


def kept_apart(parts: Trials) -> Trials:
    """Leave out the trials that overlap a later part's or, in fMRI, lie near a test trial."""
    val = _clear_of(parts["val"], parts["test"], HAEMODYNAMIC_SPAN)
    train = _clear_of(_clear_of(parts["train"], val, 0), parts["test"], HAEMODYNAMIC_SPAN)
    return {"train": train, "val": val, "test": parts["test"]}


def without_overlapping_epochs(parts: Trials) -> Trials:
    """Leave out the epochs that begin or end with the signal of one in a later part."""
    kept = dict(parts)
    for part, later in ((PARTS[1], PARTS[2:]), (PARTS[0], PARTS[1:])):
        held = [t for name in later for t in kept[name] if _is_epoch(t)]
        found = Fingerprints.of(held).find([*filter(_is_epoch, parts[part] if held else ())])
        # A whole copy, or one in another file, is the user's mistake, and is refused later.
        shared = {
            trial
            for trial, sources in found
            if sources.min() < 0 and held[sources.max()].recording is trial.recording
        }
        kept[part] = [trial for trial in parts[part] if trial not in shared]
    return kept


def _is_epoch(trial: Trial) -> bool:
    return bool(trial.recording.epoch_length) and not trial.layout.is_fmri


def _clear_of(trials: Sequence[Trial], others: Sequence[Trial], fmri_span: float) -> list[Trial]:
    def place(trial: Trial) -> tuple[object, float]:
        recording = trial.recording
        return recording.origin or recording, recording.offset + trial.start / recording.sfreq

    taken = defaultdict(list)
    for file, start in sorted(map(place, others), key=lambda found: found[1]):
        taken[file].append(start)

    def is_clear(trial: Trial) -> bool:
        is_series = trial.layout.is_fmri and not trial.recording.epoch_length
        reach = max(trial.duration, fmri_span * is_series) - 1e-6
        file, start = place(trial)
        starts = taken[file]
        return bisect.bisect(starts, start - reach) == bisect.bisect(starts, start + reach)

    return list(filter(is_clear, trials))
