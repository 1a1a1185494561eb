"""SpanishBCBL: MEG and EEG of people who read a Spanish sentence and then type it blind.

Recorded by Lévy et al. (2025) for Brain2Qwerty, whose exclusions are followed here.

Events are each ``word`` as it was shown, each ``key`` as typed (a to z, a space, ``#`` for
a digit and ``*`` for any other), and the prompted ``sentence``, which spans its typing.
The column ``trial`` ties them together.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats.opening import open_recording
from neurolingua.neurodata.readers import _typing_log
from neurolingua.neurodata.readers._presence import lacking
from neurolingua.neurodata.recordings.channels import choose_channels, with_montage
from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Recording

SAME_PERSON = {18: 1, 14: 4, 10: 5, 21: 5}  # MEG subjects who came back under another number
_SESSION_OF_FOLDER = {"08_11374": 1, "8_11374": 2}
_NOT_A_BLOCK = "it is not a typing block"
_FAULTY = "Brain2Qwerty leaves it out"

# Each reason's pattern is searched for in folder/date/file, or in an EEG file's name.
_MEG_EXCLUSIONS = {
    _NOT_A_BLOCK: r"tapping|typing|emptyroom|testdavid|-[^/]*$",
    "its folder is a duplicate": r"^(02__2810|04_3660|14_9876)/",
    "the subject is left-handed": r"^13_",
    "the subject has a metal implant": r"^23_",
    "it is a control recording": r"^s?(11122024|12122024|2[678]112024)",
    _FAULTY: (
        r"^(03_11123/230327/03_11123_block1|05_3660/230405/block2|05_3660/230419/block1"
        r"|06_10216/230502/block[23]|8_11374/231023/block2(_1)?|09_11482/230512/block1"
        r"|18_9228/231116/block1|20_11966/231122/block2|0?1_.*/block2|21_.*/block2(_1)?)$"
    ),
}
_EEG_EXCLUSIONS = {
    _NOT_A_BLOCK: r"tapping",
    _FAULTY: (
        r"^(001_|003_DECOMEG_S1_|(004|022)_DECOMEG_S2_|008_DECOMEG_S[12]_"
        r"|(005_DECOMEG_S2_NOID|012_DECOMEG_S1_11481|013_DECOMEG_S1_11478)_task1$)"
    ),
}
_MEG_NAME = re.compile(r"(\d+)_[^/]*/\d+/[^/]*b(?:lo|ol)ck(\d)(?:_\d)?", re.IGNORECASE)
_EEG_NAME = re.compile(r"(\d+)_DECOMEG_S(\d)_.*_task(\d?)", re.IGNORECASE)
_LOG_NAME = re.compile(r"S(\d+)[-_]session(\d)(_block|-)(\d)(?!.*tapping)", re.IGNORECASE)

Logs = Mapping[Path, tuple[int, int, int]]  # the subject, session and block of each file


def find_meg(root: Path) -> Iterator[Listing | Skipped]:
    """List the blocks ``MEG/FIF/<subject>_<id>/<date>/block<b>.fif`` in ``root``.

    Subjects are ``S1``, ``S2``, and so on. One who came back under another number keeps the
    first, and the later number goes into the session, as in ``S18-1``.
    """
    folder, logs = root / "MEG" / "FIF", _find_logs(root / "MEG" / "logs")
    paths = sorted(folder.rglob("*.fif"))
    parts = {path: sorted(path.parent.glob(f"{path.stem}-[0-9].fif")) for path in paths}
    for path in sorted({*paths}.difference(*parts.values())):  # a part continues another file
        name = path.relative_to(folder).with_suffix("").as_posix()
        reason, match = _exclusion(name, _MEG_EXCLUSIONS), _MEG_NAME.fullmatch(name)
        if reason or not match:
            yield Skipped(name, reason or _NOT_A_BLOCK)
            continue
        number, block = map(int, match.groups())
        block = 2 if (number, block) == (1, 3) else block
        subject = f"S{SAME_PERSON.get(number, number)}"
        prefix = f"S{number}-" * (number in SAME_PERSON)
        wanted = {(number, session, block): f"{prefix}{session}" for session in _sessions(path)}
        sessions = {log: wanted[key] for log, key in logs.items() if key in wanted}
        files = {"signal": path} | {f"part {n}": part for n, part in enumerate(parts[path], 2)}
        yield _list_block(name, subject, files, sessions)


def find_eeg(root: Path) -> Iterator[Listing | Skipped]:
    """List the blocks ``EEG/EEG/<subject>_DECOMEG_S<session>_<id>_task<b>.vhdr`` in ``root``.

    Subjects are ``002``, ``003``, and so on, which keeps them apart from those of the MEG.
    """
    logs = _find_logs(root / "EEG" / "logs")
    for path in sorted(root.glob("EEG/EEG/*.vhdr")):
        reason, match = _exclusion(path.stem, _EEG_EXCLUSIONS), _EEG_NAME.fullmatch(path.stem)
        if reason or not match:
            yield Skipped(path.stem, reason or _NOT_A_BLOCK)
            continue
        subject, session, block = match.groups()
        wanted = int(subject), int(session), int(block or 1)
        files = {
            "header": path,
            "marker file": path.with_suffix(".vmrk"),
            "signal": path.with_suffix(".eeg"),
        }
        sessions = {log: session for log, key in logs.items() if key == wanted}
        yield _list_block(path.stem, subject, files, sessions)


def _exclusion(name: str, patterns: Mapping[str, str]) -> str | None:
    return next((why for why, p in patterns.items() if re.search(p, name, re.IGNORECASE)), None)


def _find_logs(folder: Path) -> Logs:
    logs = {}
    for path in sorted(folder.rglob("*.mat")):
        if path.exists() and (match := _LOG_NAME.match(path.name)):
            subject, session, block = (int(match[group]) for group in (1, 2, 4))
            is_swapped = match[3] == "-" and subject in (1, 2) and session == 2
            logs[path] = subject, session, 3 - block if is_swapped else block
    return logs


def _sessions(path: Path) -> Sequence[int]:
    """Return the sessions that a MEG file can be from: the rank of its date, if that tells."""
    folder = path.parents[1]
    if folder.name in _SESSION_OF_FOLDER:
        return [_SESSION_OF_FOLDER[folder.name]]
    dates = sorted(child for child in folder.iterdir() if child.name.isdecimal())
    # A lone date may be all that was downloaded of two. Then the log that fits decides.
    return [dates.index(path.parent) + 1] if len(dates) > 1 else [1, 2]


def _list_block(
    name: str, subject: str, files: Mapping[str, Path], sessions: Mapping[Path, str]
) -> Listing | Skipped:
    """List a block, given the session that each of its possible logs stands for."""
    if (reason := lacking(files)) or not sessions:
        return Skipped(name, reason or "its log is missing")
    paths = (*files.values(), *sessions)
    return Listing(name, subject, partial(_read, name, subject, paths[0], sessions), paths)


def _read(name: str, subject: str, path: Path, sessions: Mapping[Path, str]) -> Recording:

    from neurolingua.neurodata.formats import meeg, triggers

    marks = triggers.read_triggers(meeg.load(path)[0])
    coded = [(time, int(key)) for time, key in marks if key.isdecimal()]
    try:
        events = _typing_log.read_typing(list(sessions), coded)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    session = sessions[events.attrs.pop("log")]
    if (subject, session) == ("S1", "1") and "ck1" in path.stem.lower():  # as in Brain2Qwerty
        events = events[events["trial"] != 65].reset_index(drop=True)
    recording = open_recording(path, name=name, subject=subject, session=session, events=events)
    if path.suffix == ".fif":
        return choose_channels(recording, "meg")
    return with_montage(recording, "colin27_1005")
