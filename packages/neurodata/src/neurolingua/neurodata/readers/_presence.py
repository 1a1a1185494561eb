"""Saying what a partial download lacks."""

from collections.abc import Mapping
from pathlib import Path


def lacking(files: Mapping[str, Path]) -> str | None:
    """Describe the first of ``files``, keyed by what they hold, that is not there."""
    for content, path in files.items():
        if not path.exists():
            state = "a link to a file that was not fetched" if path.is_symlink() else "missing"
            return f"its {content} is {state}"
    return None


def first_present(*paths: Path) -> Path:
    """Return the first path that exists; else, for `lacking`, a dangling link or the first."""
    return max(paths, key=lambda path: (path.exists(), path.is_symlink() and not path.exists()))
