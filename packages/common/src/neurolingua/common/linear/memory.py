"""Remembering the statistics of recent segments, so that folds measure each segment once."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from neurolingua.neurodata.recordings.signals import Signal

Result = TypeVar("Result")

_MAX_BYTES = 2**27
_recent: dict[object, tuple[Any, int]] = {}  # results with their sizes, oldest first
_lock = threading.Lock()


def remembered(measure: Callable[..., Result], *args: Any) -> Result:
    """Return ``measure(*args)``, a dataclass of arrays that the caller must not change.

    Signals are recognised by their samples, since each fold opens its own.
    """
    key = measure, *_identify(args)
    if not (entry := _recent.get(key)):
        result = measure(*args)
        entry = result, sum(np.asarray(value).nbytes for value in vars(result).values())
    with _lock:
        _recent[key] = _recent.pop(key, entry)
        while sum(size for _, size in _recent.values()) > _MAX_BYTES:
            del _recent[next(iter(_recent))]
    return cast(Result, entry[0])


def _identify(value: Any) -> Iterator[object]:
    if isinstance(value, Signal):
        yield value.n_chans, *(hashlib.sha256(b.T.ravel().data).digest() for _, b in value.blocks())
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _identify(item)
    else:
        yield value
