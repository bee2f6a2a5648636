"""Returns freed memory to the operating system."""

import ctypes
import sys

# Only glibc has this function. It otherwise retains freed memory in each thread's arena.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


async def release_free_memory() -> None:
    if _malloc_trim:
        _malloc_trim(ctypes.c_size_t(0))
