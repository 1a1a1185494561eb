"""Working on many recordings or blocks at once, on as many cores as ``OMP_NUM_THREADS`` allows.

Results come in order, so they do not depend on the number of cores.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 16  # each holds a few blocks of signal


def one_blas_thread() -> AbstractContextManager[Any]:
    """Keep NumPy's and SciPy's algebra from starting threads of its own."""
    limit: AbstractContextManager[Any] = _pools().limit(limits=1, user_api="blas")
    return limit


def is_worker() -> bool:
    """Tell whether `in_threads` runs the caller."""
    return threading.current_thread().name.startswith(__name__)


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield ``function`` of each item, with no more results waiting than there are threads."""
    if len(items) < 2 or is_worker():
        yield from map(function, items)
        return
    n_threads, waiting = min(_count_cores(), _MAX_THREADS), deque[Future[Result]]()
    with one_blas_thread(), ThreadPoolExecutor(n_threads, __name__) as pool:
        for item in items:
            if len(waiting) > n_threads:
                yield waiting.popleft().result()
            waiting.append(pool.submit(function, item))
    yield from (future.result() for future in waiting)


def groups_in_threads(
    function: Callable[[str, Item], Result], groups: Mapping[str, Sequence[Item]]
) -> Iterator[tuple[str, Iterator[Result]]]:
    """Yield the names in sorted order, each with its items' results. Use those up in turn."""
    jobs = [(name, item) for name in sorted(groups) for item in groups[name]]
    results = in_threads(lambda job: function(*job), jobs)
    return ((name, islice(results, len(groups[name]))) for name in sorted(groups))


@cache  # finding them is slow
def _pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (only libraries that are loaded are found)

    return ThreadpoolController()


def _count_cores() -> int:
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(asked))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
