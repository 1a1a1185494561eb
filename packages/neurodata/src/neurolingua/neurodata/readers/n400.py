"""EEG of people who hear sentences that end in an expected or an unexpected word.

Recorded by Toffolo, Freedman and Foxe (2022). OpenNeuro's ds004940 has the same layout.
"""

import re
import string
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.events import make_events
from neurolingua.neurodata.formats import open_recording
from neurolingua.neurodata.listing import Listing, Skipped
from neurolingua.neurodata.readers._presence import first_present, lacking
from neurolingua.neurodata.recording import Recording
from neurolingua.neurodata.tables import Row, read_table

EXCLUDED = ("05", "10", "15", "18")  # ds004940 numbers its subjects with three digits
CONDITIONS = {"NPC": "congruent", "NPI": "incongruent"}
_EXAMPLES = ("NPC_cake", "NPI_cup(flag)")
_MAX_WORDS = 8
# NPI_bake(milk) is NPC_bake with another last word, so "bake" names what they share.
_STIMULUS = re.compile(r"(?P<condition>NP[CI])_(?P<frame>[^(.]+)(\(.*\))?")


def find(root: Path) -> Iterator[Listing | Skipped]:
    """List the ``sub-*/eeg/*_task-N400*_eeg.bdf`` files in ``root`` or a folder below it.

    Events are the sentences and their last words; no other word is timed. Their ``group`` is
    shared by the two sentences that differ only in that word, and ``condition`` is
    ``congruent`` or ``incongruent``. The two examples and the 40 sentences that the authors
    eliminated are left out.
    """
    for path in sorted(root.rglob("sub-*/eeg/sub-*_task-N400*_eeg.bdf")):
        folder, subject = path.parents[2], path.parents[1].name.removeprefix("sub-")
        name = path.name.removesuffix("_eeg.bdf")
        events = path.with_name(f"{name}_events.tsv")
        table = f"N400{'Stimset' if 'Stimset' in name else 'PvsA'}_stimuli_parameters.tsv"
        stimuli = first_present(folder / table, folder / "stimuli" / table)
        files = {"signal": path, "events table": events, f"table of stimuli ({table})": stimuli}
        if subject in EXCLUDED:
            yield Skipped(name, "the subject is left out of published analyses")
        elif "_run-" in name and not events.exists():
            yield Skipped(name, "it is one of several files that share a table of events")
        elif reason := lacking(files):
            yield Skipped(name, reason)
        else:
            read = partial(_read, name, subject, path, events, stimuli)
            yield Listing(name, subject, read, tuple(files.values()))


def _read(name: str, subject: str, path: Path, events: Path, stimuli: Path) -> Recording:
    table = _read_events(events, stimuli)
    return open_recording(path, montage="biosemi128", name=name, subject=subject, events=table)


def _read_events(path: Path, stimuli: Path) -> pd.DataFrame:
    sentences = _read_sentences(stimuli)
    trials = [
        row
        for row in read_table(path, required=("onset", "trial_type", "stim_file"))
        if row.optional("trial_type") in CONDITIONS
    ]
    timed = [row for row in trials if row.number("onset") is not None]
    rows = []
    for row in timed:
        stimulus = _stimulus(row)
        if stimulus is None or stimulus[0] not in sentences:
            raise row.error(f"{stimuli.name} lacks {row.text('stim_file')}. Download both again.")
        if words := sentences[stimulus[0]]:
            tags = stimulus["frame"], CONDITIONS[stimulus["condition"]]
            rows += [(event, *tags) for event in _trial_events(row, words)]
    if not rows:
        raise InputError(f"{path} has no NPC or NPI trial with an onset. Download it again.")
    events, groups, conditions = zip(*sorted(rows), strict=True)
    table = make_events(events).assign(group=groups, condition=conditions)
    if n_dropped := len(trials) - len(timed):
        table.attrs["note"] = f"Dropped {n_dropped} of {len(trials)} trials without onset."
    return table


def _trial_events(row: Row, words: list[str]) -> list[tuple[float, float, str, str]]:
    """Return a sentence and its last word, at which the row's own ``onset`` lies."""
    onset = row.number("onset")
    start, length = (
        row.number(f"{column}(s)" if f"{column}(s)" in row.cells else f"{column}_s_")
        for column in ("stim_onset", "stim_dur")
    )
    if onset is None or start is None or length is None or not start < onset < start + length:
        raise row.error(
            "onset must lie in the sentence that stim_onset(s) and stim_dur(s) give. Correct it."
        )
    last_word = words[-1].strip(string.punctuation).lower()
    return [
        (start, length, " ".join(words), "sentence"),
        (onset, start + length - onset, last_word, "word"),
    ]


def _read_sentences(path: Path) -> dict[str, list[str]]:
    """Return the words of each stimulus; none for the examples and those the authors eliminated."""
    sentences = {}
    for row in read_table(path, required=("stim_file", "1")):
        if stimulus := _stimulus(row):
            is_kept = not (
                stimulus[0] in _EXAMPLES
                or "Eliminated" in row.text("stim_file")
                or row.optional("linguistic-group_div") == "5"
            )
            # Not `optional`, which would take the word "none" for a gap.
            cells = (row.cells.get(str(place + 1), "").strip() for place in range(_MAX_WORDS))
            words = [cell for cell in cells if cell.lower() not in ("", "n/a", "nan")]
            sentences[stimulus[0]] = words if is_kept else []
    return sentences


def _stimulus(row: Row) -> re.Match[str] | None:
    return _STIMULUS.search(row.cells.get("stim_file", ""))
