"""Running algebra on many small matrices without threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

_pools = cache(ThreadpoolController)  # finding them is slow


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit NumPy and torch, whose idle threads would otherwise spin on each other's cores."""
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(n_threads)
