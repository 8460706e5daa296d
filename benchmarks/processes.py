"""The processes that are measured, and what they use."""

import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.serving import COMMAND

_ECHO = """
import grpc, uvloop

async def echo(request, context):
    return request

async def main():
    server = grpc.aio.server()
    methods = {"Predict": grpc.unary_unary_rpc_method_handler(echo)}
    server.add_registered_method_handlers("dropweights.v1.InferenceService", methods)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()

uvloop.run(main())
"""


@contextmanager
def echoing() -> Iterator[tuple[str, int]]:
    """The address and process of a bare `grpc.aio` echo server, on the same loop as ours."""
    with subprocess.Popen([sys.executable, "-c", _ECHO], stdout=subprocess.PIPE, text=True) as echo:
        try:
            yield echo.stdout.readline().strip(), echo.pid
        finally:
            echo.terminate()


def command(*arguments: object) -> float:
    """Run `dropweights` to its end, and return its peak memory in MB."""
    line, peak = [*COMMAND, *map(str, arguments)], 0.0
    with (
        subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as it,
        ThreadPoolExecutor(1) as pool,
    ):
        # The figure that the kernel gives at a child's end starts from its parent's size.
        ended = pool.submit(it.communicate)
        while not wait([ended], timeout=0.03).done:
            with suppress(psutil.Error, OSError, IndexError):
                peak = max(peak, peak_megabytes(it.pid))
    assert not it.returncode, ended.result()[1]
    return peak


def family(pid: int) -> list[psutil.Process]:
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in family(pid))


def peak_megabytes(pid: int) -> float:
    """With its children: the kernel's high-water marks on Linux, and what is resident elsewhere."""

    def peak(process: psutil.Process) -> int:
        if not psutil.LINUX:
            return process.memory_info().rss
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    return sum(map(peak, family(pid))) / 1e6
