"""Finding the files of a download, and describing those that are missing."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path

from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Recording


def list_or_skip(
    name: str, subject: str, read: Callable[[], Recording], needed: Mapping[str, Path], *more: Path
) -> Listing | Skipped:
    """List a recording unless it is `lacking` a ``needed`` file. It may also use ``more``."""
    if reason := lacking(needed):
        return Skipped(name, reason)
    return Listing(name, subject, read, (*needed.values(), *filter(Path.exists, more)))


def lacking(files: Mapping[str, Path]) -> str | None:
    """Describe the first of ``files``, keyed by what they hold, that is not there."""
    for content, path in files.items():
        if not path.exists():
            state = "a link to a file that was not fetched" if path.is_symlink() else "missing"
            return f"its {content} is {state}"
    return None


def in_any_case(folder: Path, name: str) -> Path:
    """Return ``folder / name``, found whatever its letter case, as macOS and Windows do."""
    for part in Path(name).parts:
        if folder.is_dir() and not (folder / part).exists():
            folder /= _spellings(folder, folder.stat().st_mtime_ns).get(part.lower(), part)
        else:
            folder /= part
    return folder


@lru_cache(maxsize=16)
def _spellings(folder: Path, _modified: int) -> dict[str, str]:
    return {path.name.lower(): path.name for path in sorted(folder.iterdir())}


def first_present(*paths: Path) -> Path:
    """Return the first path that exists; else, for `lacking`, a dangling link or the first."""
    return max(paths, key=lambda path: (path.exists(), path.is_symlink() and not path.exists()))
