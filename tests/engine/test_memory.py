import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, gc, psutil
from dropweights.engine.memory import return_freed_memory

async def main():
    task, size = asyncio.create_task(return_freed_memory()), psutil.Process().memory_info
    await asyncio.sleep(0)
    gc.disable()
    start, kept, cycle = size().rss, [], []
    for _ in range(4000):  # Small blocks that stay keep the freed ones from joining up.
        cycle.append(b"x" * 60_000)
        kept.append(b"x" * 600 + bytes(len(kept) % 2 + 1))
    cycle.append(cycle)
    del cycle
    assert size().rss > start + 200e6
    while size().rss > start + 50e6:
        await asyncio.sleep(0.1)

asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it is about glibc's allocator")
def test_cycles_and_freed_blocks_go_back_to_the_system():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, timeout=60)
