"""`InputError`, which a user's mistake raises, and helpers that word its messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

_OPTIONAL = ("antio", "curryreader", "defusedxml", "mffpy", "neo", "pymef", "pynwb")


class InputError(ValueError):
    """A file or setting is wrong. The message names it, the cause and the remedy.

    Commands print the message alone and exit with status 2.

    Examples
    --------
    >>> from neurolingua.neurodata import open_recording
    >>> try:
    ...     open_recording("absent.fif")
    ... except InputError as error:
    ...     print(error)
    absent.fif does not exist. Check the path, or fetch the file.
    """


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn a library's failure to read ``path`` as ``kind`` into an `InputError`."""
    try:
        if not path.exists():
            cause = "is a link to a missing file" if path.is_symlink() else "does not exist"
            raise InputError(f"{path} {cause}. Check the path, or fetch the file.")
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # parsers raise almost any type on a damaged file
        cause = " ".join(str(error).split()) or type(error).__name__
        module = str(getattr(error, "name", "")).partition(".")[0]
        for name in _OPTIONAL:  # MNE reports a missing library in words
            if name == module or f"pip install {name} " in cause:
                cause = f"it needs {name}. Run: pip install 'neurolingua-neurodata[formats]'"
        cause = cause if len(cause) < 600 else f"{cause[:300]} … {cause[-300:]}"
        raise InputError(f"{path} cannot be read as {kind}: {cause}") from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Add ``path`` to an `OSError` that names no file, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        if error.filename or type(error) is not OSError:
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def name_some(names: Sequence[str], limit: int = 6) -> str:
    """List ``names`` for a message, counting those past ``limit``."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def check_choice(name: str, value: object, choices: object) -> None:
    """Refuse a value that is not among those of the Literal type ``choices``."""
    if value not in get_args(choices):
        raise InputError(f"{name} must be one of {', '.join(get_args(choices))}; got {value!r}.")
