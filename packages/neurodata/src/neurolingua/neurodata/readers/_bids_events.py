"""What a BIDS ``events.tsv`` says: words, sounds and bad stretches.

The first of three conventions that a table uses holds for all of it. (1) Rows name their kind
(word, sentence or key) in ``kind`` or ``trial_type``, and the text is in the column of that name,
in ``text``, in a label such as ``word/cat``, or in ``value``. (2) A column ``text`` or ``word``
holds words. (3) ``trial_type`` is the word, unless it has digits, ``_`` or ``/``, or only starts a
sound. Nor are "rest", "fixation" and their like, where they outnumber every other word.
Only ``n/a`` and empty cells are gaps.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from neurolingua.neurodata.audio import AudioChannel, audio_duration, is_audio
from neurolingua.neurodata.errors import check_choice, name_some
from neurolingua.neurodata.formats.events import find_marks, read_duration, read_values
from neurolingua.neurodata.io.tables import Row
from neurolingua.neurodata.readers._presence import in_any_case
from neurolingua.neurodata.recordings.events import COLUMNS, KINDS, PHONE, make_events
from neurolingua.neurodata.recordings.recording import Recording, Sound
from neurolingua.neurodata.recordings.windows import grouped

_LONGEST_SPOKEN_WORD = 5.0  # s
SLACK = 0.5  # s by which a stated time may be off before it means something
_BESIDE = re.compile(r"(response|button|keypress|fixation|cue|question|feedback)([\W_\d].*)?", re.I)
_PAUSE = re.compile(r"rest|baseline|blank|null|pause|silence|break|isi|iti", re.I)
_READ = {*COLUMNS, *KINDS, "trial_type", "value", "stim_file", "sound", "audio_channel"}
_CODE = re.compile(r"\W*|.*[\d_/].*")


def unpack(row: Row) -> Row:
    """Turn a ``trial_type`` that is a Python dictionary, as in MEG-MASC, into cells."""
    if not (label := _label(row)).startswith("{'"):
        return row
    try:
        cells = {str(key).lower(): str(value) for key, value in ast.literal_eval(label).items()}
    except Exception as error:  # literal_eval raises many types
        raise row.error("trial_type is not a dictionary of plain values. Correct it.") from error
    return replace(row, cells=cells | row.cells | {"trial_type": cells.get("kind", "")})


def _label(row: Row) -> str:
    return row.cells.get("trial_type", "").strip()


def _span(row: Row) -> tuple[float, float]:
    """Return the onset and duration. BIDS, like us, counts from the first stored sample."""
    return row.number("onset") or 0.0, read_duration(row)


def _text(row: Row, *columns: str) -> str:
    """Return the first filled cell. Only n/a is a gap in BIDS, so null and a space are text."""
    return next((text for c in columns if (text := row.cells.get(c, "")) not in ("", "n/a")), "")


def with_events(recording: Recording, table: Path, rows: list[Row], root: Path) -> Recording:
    """Give ``recording`` the events, sounds and bad spans of a table's rows."""
    timed = sorted((row for row in rows if row.number("onset") is not None), key=_span)
    notes = [] if rows else [f"{table.name} has no rows."]
    if n_dropped := len(rows) - len(timed):
        notes.append(f"{table.name}: dropped {n_dropped} of {len(rows)} rows without onset.")
    marks = find_marks(timed)
    bad = {(at := _span(row)[0], at + marks[row.line]) for row in timed if row.line in marks}
    timed = [row for row in timed if row.line not in marks]
    competing = [row for row in timed if _label(row).lower() == "competitor" and _sound_name(row)]
    timed = [row for row in timed if row not in competing]
    texts = _read_texts(timed, notes)
    sounds = [
        sound
        for path, its_rows in group_by_sound(timed, root).items()
        for sound in _presentations(path, its_rows, texts, notes)
    ]
    for path, its_rows in group_by_sound(competing, root).items():
        for row in its_rows:
            together = [abs(sound.onset - _span(row)[0]) < 0.01 for sound in sounds]
            if not any(together):
                raise row.error("no sound starts with this competitor. Give both one onset.")
            at = together.index(True)
            sounds[at] = replace(sounds[at], competitor=path)
    spoken = [row for row in timed if row.line in texts]
    others = [c for c in (rows[0].cells if rows else ()) if c and c not in _READ]
    values = read_values(spoken, others)
    return replace(
        recording,
        events=make_events((*_span(row), *texts[row.line]) for row in spoken).assign(**values),
        bad_spans=tuple(sorted({*recording.bad_spans, *bad} - {(0, 0)})),
        ignored_columns=tuple(column for column in others if column not in values),
        sounds=tuple(sorted(sounds, key=lambda sound: sound.onset)),
        notes=(*recording.notes, *dict.fromkeys(notes)),
    )


def _read_texts(rows: list[Row], notes: list[str]) -> dict[int, tuple[str, str]]:
    """Return the text and kind of the rows that are language, by line.

    The most explicit convention that a table uses holds for all of it, so that a phoneme's row
    may repeat its word, and ``key`` may be a word.
    """
    if stated := {row.line: found for row in rows if (found := _stated_text(row))}:
        return stated
    if any("text" in row.cells or "word" in row.cells for row in rows):
        return {row.line: (text, "word") for row in rows if (text := _text(row, "text", "word"))}
    if 2 * sum(_label(row).lower() == "word" for row in rows) >= max(len(rows), 3):
        notes.append("Its events do not say which words were shown. Add a column 'text'.")
        return {}
    words = {
        row.line: (_label(row), "word")
        for row in rows
        if not _CODE.fullmatch(_label(row)) and not _is_playback(row)
    }
    counts = Counter(word for word, _ in words.values())
    frames = {word for word in counts if _PAUSE.fullmatch(word) or _BESIDE.fullmatch(word)}
    most = max((n for word, n in counts.items() if word not in frames), default=0)
    words = {line: found for line, found in words.items() if counts[found[0]] <= most}
    codes = {_text(row, "trial_type") for row in rows if row.line not in words} - {""}
    if words and codes:
        notes.append(f"Its trial types are read as words, except {name_some(sorted(codes))}.")
    return words


def _is_playback(row: Row) -> bool:
    """Tell whether a row plays audio, and its trial type is no word spoken there."""
    is_generic = _label(row).lower() in ("sound", "audio", "speech", "story", "stimulus")
    return bool(_sound_name(row)) and (is_generic or _span(row)[1] > _LONGEST_SPOKEN_WORD)


def _stated_text(row: Row) -> tuple[str, str] | None:
    """Return the text and kind of a row that names its kind."""
    if (kind := (row.optional("kind") or "").lower()) in (*KINDS, PHONE):
        has_column = kind in row.cells or "text" in row.cells
        text = _text(row, kind, "text") if has_column else _text(row, "trial_type")
    else:
        tag, _, tagged = row.cells.get("trial_type", "").partition("/")  # MNE's word/cat
        if (kind := tag.strip().lower()) not in KINDS:
            return None
        value = _text(row, "value")
        text = _text(row, kind, "text") or tagged or ("" if _CODE.fullmatch(value) else value)
    return (text, kind) if text else None


def _sound_name(row: Row) -> str | None:
    """Return the audio file that a row names, relative to ``stimuli``."""
    # MEG-MASC's column is "sound", and has lw1_0.0.wav for lw1_0.wav where the file starts.
    name = row.optional("stim_file") or row.cells.get("sound", "").replace(".0.wav", ".wav")
    if not name or not is_audio(Path(name)):
        return None
    return name.replace("\\", "/").removeprefix("stimuli/")


def group_by_sound(rows: list[Row], root: Path) -> dict[Path, list[Row]]:
    """Return the rows that name each audio file."""
    files: dict[Path, list[Row]] = defaultdict(list)
    for name, group in grouped(rows, _sound_name).items():
        if name:
            files[in_any_case(root / "stimuli", name)] += group
    return files


def _presentations(
    path: Path, rows: list[Row], texts: dict[int, tuple[str, str]], notes: list[str]
) -> Iterator[Sound]:
    """Yield a sound each time that ``path`` starts. Rows that fall within it, as words, do not."""
    if not path.exists():
        cause = "is a link to a missing file" if path.is_symlink() else "does not exist"
        notes.append(f"{path} {cause}, so that sound is left out. Fetch it.")
        return
    length = audio_duration(path)

    # Cues and responses often repeat their trial's stim_file, but do not start it.
    playing = {_label(row) for row in rows if abs(_span(row)[1] - length) < 0.1 * length}
    rows = (
        [row for row in rows if _label(row) in playing]
        or [row for row in rows if not _BESIDE.fullmatch(_label(row))]
        or rows
    )

    def starts_anew(row: Row, first: Row) -> bool:
        (onset, duration), start = _span(row), _span(first)[0]
        if _label(row) != _label(first):
            return onset > start + length + SLACK  # a row may mark the end
        return onset > start and (duration > 0.9 * length or onset > start + length - 0.01)

    groups: list[list[Row]] = []
    for row in sorted(rows, key=lambda row: (_span(row)[0], row.line in texts, -_span(row)[1])):
        if not groups or starts_anew(row, groups[-1][0]):
            groups.append([])
        groups[-1].append(row)
    for first, *others in groups:
        onset, duration = _span(first)
        if first.line in texts and others and duration < 0.9 * length:
            notes.append(f"No row says when {path.name} starts; its first word is taken for that.")
        elif _LONGEST_SPOKEN_WORD < duration < length - 2 * SLACK:
            notes.append(f"{path.name} lasts {length:g} s, but its row only {duration:g} s.")
        if channel := (first.optional("audio_channel") or "").lower():
            check_choice(f"{first.path}: audio_channel", channel, AudioChannel)
        yield Sound(path, onset, channel=channel or None)
