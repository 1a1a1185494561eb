"""Running algebra on many small matrices without threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from neurolingua.neurodata.io.threads import is_worker, one_blas_thread


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit NumPy and torch, whose idle threads would otherwise spin on each other's cores."""
    if is_worker():  # the limits are the process's, so workers would undo each other's
        yield
        return
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with one_blas_thread():
            yield
    finally:
        torch.set_num_threads(n_threads)
