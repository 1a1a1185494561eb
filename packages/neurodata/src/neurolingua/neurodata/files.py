"""Writing files so that no reader ever sees half of one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, and move the file or folder written there to ``path``.

    The scratch name is fixed, so the next writer clears what a killed one left.
    Writers of the same ``path`` must therefore take turns.
    """
    scratch = path.with_name(f".{path.stem}.partial{path.suffix}")
    _remove(scratch)
    try:
        yield scratch
        scratch.replace(path)
    finally:
        _remove(scratch)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
