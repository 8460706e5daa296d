"""Keeping a long-running process near the size that its work needs."""

import asyncio
import ctypes
import gc
from itertools import count

import psutil

_SLACK_BYTES = 100 * 2**20


async def return_freed_memory() -> None:
    """Start it once the models are loaded, in a process that does nothing but serve.

    Python collects cycles by the count of objects, and not by their size. glibc keeps freed blocks
    for each thread that used them. After large files, either would hold gigabytes.
    """
    gc.collect()
    gc.freeze()  # Later collections need not walk every library again.
    process, trim = psutil.Process(), getattr(ctypes.CDLL(None), "malloc_trim", None)
    usual = swept = process.memory_info().rss
    for tick in count():
        await asyncio.sleep(0.1)
        # Once a second while it is large, and at once while it grows.
        if process.memory_info().rss > (swept if tick % 10 else usual) + _SLACK_BYTES:
            gc.collect()
            if trim:
                await asyncio.to_thread(trim, 0)
            swept = process.memory_info().rss
