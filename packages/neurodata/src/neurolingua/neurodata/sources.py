"""From a source and a reader's name to preprocessed recordings."""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from neurolingua.neurodata.cache import Cache
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.readers import dtu, manifest
from neurolingua.neurodata.recording import Listing, Recording

READERS: dict[str, Callable[[Path], Iterable[Listing]]] = {
    "manifest": manifest.find,
    "dtu": dtu.find,
}
DOWNLOADS: dict[str, Callable[[Path, Collection[str] | None], None]] = {"dtu": dtu.download}


def find_recordings(
    source: str | Path | None,
    reader: str = "manifest",
    subjects: Collection[str] | None = None,
    cache: Cache | None = None,
) -> list[Listing]:
    """List the recordings of ``subjects`` (by default, all) in ``source``.

    Without a source, a data set that can be downloaded is fetched into the cache's folder.
    """
    if reader not in READERS:
        raise InputError(f"reader must be one of {', '.join(READERS)}; got '{reader}'.")
    if source is None:
        if reader not in DOWNLOADS:
            raise InputError("No data is named. Pass --data.source, with a manifest or a folder.")
        source = (cache or Cache()).root / "downloads" / reader
        DOWNLOADS[reader](source, subjects)
    return select_subjects(list(READERS[reader](Path(source).expanduser())), subjects)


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


def load_recordings(
    source: str | Path | None,
    reader: str = "manifest",
    preprocessing: Preprocessing | None = None,
    cache: Cache | None = None,
) -> list[Recording]:
    """Return all recordings of ``source``, preprocessed and memory-mapped from the cache."""
    cache = cache or Cache()
    listings = find_recordings(source, reader, cache=cache)
    return [cache.load(listing, preprocessing or Preprocessing()) for listing in listings]
