"""Finding the files of a download, and describing those that are missing."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path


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
