"""Finding the recordings of a data source, and loading them through the cache."""

import hashlib
import inspect
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from traceback import extract_tb
from typing import TYPE_CHECKING

import pandas as pd

from neurolingua.neurodata.cache import Cache
from neurolingua.neurodata.errors import InputError, name_some, reading
from neurolingua.neurodata.formats.containers import split_member
from neurolingua.neurodata.io.console import track
from neurolingua.neurodata.io.files import describe_file
from neurolingua.neurodata.io.omissions import leave_out, share
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.readers import manifest
from neurolingua.neurodata.readers.registry import get_reader, guess_reader
from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.storage import describe
from neurolingua.neurodata.recordings.windows import grouped

if TYPE_CHECKING:
    from neurolingua.neurodata.simulators import Listening, Typing, Words

logger = logging.getLogger(__name__)


def survey(source: str | Path, reader: str = "auto") -> tuple[list[Listing], list[Skipped]]:
    """Return all that a reader finds in ``source``, and all that it skips."""
    path = Path(source).expanduser()
    find = get_reader(guess_reader(path) if reader == "auto" else reader)
    with reading(split_member(path)[0], "a source of recordings"), _naming_failed_line(reader):
        found = list(find(path))
    if odd := [type(item).__name__ for item in found if not isinstance(item, Listing | Skipped)]:
        raise InputError(f"The reader {reader} gave a {odd[0]}. Yield a Listing or a Skipped.")
    # The reader's code and its private modules are in the cache key, so an edit takes effect.
    code = Path(inspect.getfile(find))
    text = b"".join(path.read_bytes() for path in (code, *sorted(code.parent.glob("_[!_]*.py"))))
    version = [find.__name__, hashlib.sha256(text).hexdigest()]
    listings = [
        replace(
            item,
            subject=str(item.subject),
            read=partial(_read_with_subject, str(item.subject), item.read),
            details={**item.details, "reader": version},
        )
        for item in found
        if isinstance(item, Listing)
    ]
    return listings, [item for item in found if isinstance(item, Skipped)]


@contextmanager
def _naming_failed_line(reader: str) -> Iterator[None]:
    """Name the line at which a user's own reader fails."""
    try:
        yield
    except Exception as error:
        lines = [at.lineno for at in extract_tb(error.__traceback__) if at.filename == reader]
        if isinstance(error, InputError) or not lines:
            raise
        raise InputError(f"{reader}, line {lines[-1]}: {error!r}") from error


def _read_with_subject(subject: str, read: Callable[[], Recording]) -> Recording:
    """Read a recording and set its subject, which a user's reader may have left empty."""
    return replace(read(), subject=subject)


def find_recordings(
    source: str | Path | pd.DataFrame | None,
    reader: str = "auto",
    subjects: Collection[str] | None = None,
    cache: Cache | None = None,
) -> list[Listing]:
    """List the recordings of ``subjects`` (by default, all), and log what is skipped.

    Without a source, DTU is downloaded into the cache's folder.
    """
    if isinstance(source, pd.DataFrame):
        return select_subjects(list_recordings(manifest.read_frame(source)), subjects)
    if source is None:
        if reader != "dtu":
            raise InputError("No data is named. Pass --data.source, with a manifest or a folder.")
        from neurolingua.neurodata.readers import dtu

        source = (cache or Cache()).root / "downloads" / reader
        dtu.download(source, subjects)
    listings, skipped = survey(source, reader)
    if not listings:
        cause = f": {skipped[0].name} is skipped ({skipped[0].reason})" if skipped else ""
        raise InputError(
            f"{source} has no usable recordings{cause}. Check the path and the reader."
        )
    for reason, items in grouped(skipped, lambda item: item.reason).items():
        names = [item.name for item in items]
        lost = share(len(names), len(listings) + len(skipped), "recordings")
        leave_out(f"{lost} are skipped ({reason}): {name_some(names, limit=3)}.")
    return select_subjects(listings, subjects)


def simulated_root(simulator: "Listening | Words | Typing", cache: Cache) -> Path:
    """Return the BIDS root that ``simulator`` writes, from the cache if it is there."""
    settings = asdict(simulator)
    names = filter(None, map(settings.get, ("audio", "text", "words", "vectors")))
    inputs = [Path(name).expanduser() for name in names]
    files = [describe_file(path) for path in inputs if path.exists()]

    def read(root: Path) -> Path:
        return (root / "dataset_description.json").resolve(strict=True).parent

    return cache.fetch("simulated", [repr(simulator), files], simulator.write, read)


def select_subjects(listings: Sequence[Listing], subjects: Collection[str] | None) -> list[Listing]:
    """Keep the listings of ``subjects``, each of whom must have one; None keeps all."""
    if subjects is None:
        return list(listings)
    found = sorted({listing.subject for listing in listings})
    unknown = sorted({*subjects} - {*found})
    if unknown or not subjects:
        raise InputError(
            f"subjects names {name_some(unknown) or 'nobody'}, but the data has {name_some(found)}."
        )
    return [listing for listing in listings if listing.subject in subjects]


def list_recordings(recordings: Iterable[Recording]) -> list[Listing]:
    """List recordings that are already open. Their cache key is a hash of their content."""
    listings = []
    for number, given in enumerate(recordings, start=1):
        is_unnamed = given.name in ("The array", "The recording")
        recording = replace(given, name=f"recording {number}") if is_unnamed else given
        if not recording.subject:
            raise InputError(f"{recording.name} has no subject. Pass one to open_recording.")
        digest = hashlib.sha256()
        talkers = recording.stimulus, recording.competitor
        for signal in filter(None, (recording.signal, *talkers, recording.auxiliary)):
            for _, block in signal.blocks():
                digest.update(block.tobytes())
        sounds = [describe_file(p) for s in recording.sounds for p in (s.path, s.competitor) if p]
        details = {"samples": digest.hexdigest(), "sounds": sounds, "about": describe(recording)}
        listings.append(
            Listing(recording.name, recording.subject, partial(replace, recording), (), details)
        )
    return listings


def load_listings(
    listings: Sequence[Listing], preprocessing: Preprocessing, cache: Cache
) -> list[Recording]:
    """Load recordings through the cache."""
    loaded = (cache.load(listing, preprocessing) for listing in track(listings, "Preparing"))
    return [recording for trials in loaded for recording in trials]


def log_notes(recordings: Sequence[Recording]) -> None:
    """Log the channels that were left out, and the first few notes."""
    if dropped := sorted({name for r in recordings for name in r.dropped_channels}):
        logger.info("Left out as auxiliary: %s.", name_some(dropped, limit=20))
    pairs = grouped(((note, r.name) for r in recordings for note in r.notes), lambda pair: pair[0])
    notes = [f"{name_some([name for _, name in own], 1)}: {note}" for note, own in pairs.items()]
    for note in notes[:5]:
        logger.warning("%s", note)
    if len(notes) > 5:
        logger.warning("There are %d more notes; neurodata inspect lists all.", len(notes) - 5)


def load_recordings(
    source: str | Path | pd.DataFrame | None,
    reader: str = "auto",
    preprocessing: Preprocessing | None = None,
    cache: Cache | None = None,
) -> list[Recording]:
    """Return all recordings of ``source``, preprocessed and memory-mapped from the cache."""
    cache = cache or Cache()
    listings = find_recordings(source, reader, cache=cache)
    log_notes(recordings := load_listings(listings, preprocessing or Preprocessing(), cache))
    return recordings
