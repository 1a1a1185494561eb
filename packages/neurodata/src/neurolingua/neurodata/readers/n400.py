"""EEG of people who hear sentences that end in an expected or an unexpected word.

Recorded by Toffolo, Freedman and Foxe (2022). OpenNeuro's ds004940 has the same layout.

Subjects 05, 10, 15 and 18 are left out. That ``onset`` marks the last word has not been verified
for the copy on Dryad. A task whose BDF is in parts is joined, with a break at each join.
"""

import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.formats.opening import open_recording
from neurolingua.neurodata.io.tables import Row, read_table
from neurolingua.neurodata.readers._bids_channels import read_bads
from neurolingua.neurodata.readers._presence import first_present, lacking
from neurolingua.neurodata.recordings.events import make_events
from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.windows import grouped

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
    paths = sorted(root.rglob("sub-*/eeg/sub-*_task-N400*_eeg.bdf"))
    for events, parts in grouped(paths, _events_table).items():
        folder, subject = events.parents[2], events.parents[1].name.removeprefix("sub-")
        name = events.name.removesuffix("_events.tsv")
        table = f"N400{'Stimset' if 'Stimset' in name else 'PvsA'}_stimuli_parameters.tsv"
        stimuli = first_present(folder / table, folder / "stimuli" / table)
        signal = min(parts, key=Path.exists)
        files = {"signal": signal, "events table": events, f"table of stimuli ({table})": stimuli}
        stems = name, *(part.name.removesuffix("_eeg.bdf") for part in parts)
        sidecars = dict.fromkeys(events.with_name(f"{stem}_channels.tsv") for stem in stems)
        channels = [path for path in sidecars if path.exists()]
        runs = [int(run) for part in parts for run in re.findall(r"_run-(\d+)", part.name)]
        if subject in EXCLUDED:
            yield Skipped(name, "the subject is left out of published analyses")
        elif runs and "_run-" not in name and runs != [*range(1, max(*runs, 2) + 1)]:
            yield Skipped(name, "one of the files that share a table of events is missing")
        elif reason := lacking(files):
            yield Skipped(name, reason)
        else:
            read = partial(_read, name, subject, parts, channels, events, stimuli)
            yield Listing(name, subject, read, (*parts, *channels, events, stimuli))


def _events_table(path: Path) -> Path:
    """Return the table that a recording's parts share, or else the file's own."""
    own = path.name.replace("_eeg.bdf", "_events.tsv")
    return first_present(path.with_name(re.sub(r"_run-\d+", "", own)), path.with_name(own))


def _read(
    name: str,
    subject: str,
    parts: Sequence[Path],
    channels: Sequence[Path],
    events: Path,
    stimuli: Path,
) -> Recording:
    from neurolingua.neurodata.formats import meeg  # MNE is slow to import

    table = _read_events(events, stimuli)
    (raw, *later), are_cut = zip(*map(meeg.load, parts), strict=True)
    if later:
        with reading(parts[1], f"the continuation of {parts[0].name}"):
            raw.append(later)  # which marks the joins as breaks
    raw.rename_channels(_electrode, verbose="error")
    bads = [_electrode(channel) for path in channels for channel in read_bads(path)]
    recording = open_recording(raw, montage="biosemi128", bads=bads, name=name, subject=subject)
    recording = replace(recording, events=table, origin=str(parts[0].resolve()))
    return meeg.note_truncation(recording) if any(are_cut) else recording


def _electrode(name: str) -> str:
    """Return A1 for A1_Cz, as some files and tables spell it."""
    return name.partition("_")[0]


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
