"""Telling the report what reading the recordings, and their bad spans, left out."""

import re
from collections.abc import Sequence

from neurolingua.neurodata.io.omissions import leave_out, share
from neurolingua.neurodata.recordings.recording import Recording, Segment, good_pieces
from neurolingua.neurodata.splitting.splits import seconds

_LOSS = re.compile(r"\b(dropped|left out|is cut)\b", re.IGNORECASE)  # in a recording's notes
_STRAY = re.compile(r"Dropped (\d+) of \d+ events outside")


def note_reading_losses(recordings: Sequence[Recording]) -> None:
    """Sum up the events and the signal that the recordings' notes say were lost."""
    losses = [(r.name, note) for r in recordings for note in r.notes if _LOSS.search(note)]
    strays = [int(found[1]) for _, note in losses if (found := _STRAY.match(note))]
    if n_stray := sum(strays):
        n_events = n_stray + sum(len(recording.events) for recording in recordings)
        leave_out(f"{share(n_stray, n_events, 'events')} lie outside their recording.")
    if others := [f"{name}: {note}" for name, note in losses if not _STRAY.match(note)]:
        more = f" neurodata inspect lists {len(others) - 1} more such losses."
        leave_out(others[0] + more * (len(others) > 1))


def note_bad_spans(segments: Sequence[Segment]) -> None:
    """Note how much of ``segments`` is marked bad."""
    if (bad := seconds(segments) - seconds(good_pieces(segments))) > 0.05:
        leave_out(f"{share(bad, seconds(segments), 's')} are marked bad.")
