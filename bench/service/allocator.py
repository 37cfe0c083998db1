"""Keeps the C library from holding on to the service's freed memory."""

import ctypes
import platform

_M_ARENA_MAX = -8  # from glibc's malloc.h
ARENAS = 2


def limit_arenas() -> None:
    """To be called before any thread starts.

    glibc spreads threads over up to 8 arenas a core, and each arena keeps about the most that it ever held. Page views
    and runs each get a new thread, so the arenas fill one after another. MALLOC_ARENA_MAX would do the same, but runs
    would inherit it, and it could change their speed.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, ARENAS)
