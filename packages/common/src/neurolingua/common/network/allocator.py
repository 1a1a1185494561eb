"""Keeping a training step's memory for the next step."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_MAPPED = 2**25  # bytes; as far as glibc raises that threshold itself, trimming at twice as much
_kept: list[ctypes.CDLL] = []


def keep_freed_memory() -> None:
    """Have glibc keep up to 1 GB that this process has freed, unless the user has tuned it.

    By default it returns a step's activations to the system, and the next step spends up to a
    fifth of its time on getting them back, page by page.
    """
    is_tuned = any(f"MALLOC_{name}_THRESHOLD_" in os.environ for name in ("TRIM", "MMAP"))
    is_tuned |= "_threshold" in os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        _kept[:] = [libc := ctypes.CDLL(None)]
        libc.mallopt(_M_MMAP_THRESHOLD, _MAPPED)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def release_freed_memory() -> None:
    """Undo any `keep_freed_memory`, since the process may be a notebook that lives on."""
    if _kept:
        (libc := _kept.pop()).mallopt(_M_TRIM_THRESHOLD, 2 * _MAPPED)
        libc.malloc_trim(0)
