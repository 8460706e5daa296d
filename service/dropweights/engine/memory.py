"""Keeping a long-running process near the size that its work needs."""

import asyncio
import ctypes
import gc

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
    usual = process.memory_info().rss + _SLACK_BYTES
    while await asyncio.sleep(1, True):
        if process.memory_info().rss > usual:
            gc.collect()
            if trim:
                await asyncio.to_thread(trim, 0)
