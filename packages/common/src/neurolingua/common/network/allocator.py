"""Keeping a training step's memory for the next step."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Have glibc keep up to 1 GB that this process has freed. Elsewhere this does nothing.

    By default it returns a step's activations to the system, and the next step spends up to a
    fifth of its time on getting them back, page by page.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)  # as far as glibc would have raised it
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
