"""Receiving DICOM images, against DCMTK's `storescp`, with the same sender, files and disk.

`storescp` acknowledges an image that is still in the page cache, and the gateway one that is on the
disk. Set TMPDIR to measure another disk.
"""

import os
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydicom import dcmread

from benchmarks.harness import Row, at_least
from tests.gateway.namespace import assert_isolated, isolated
from tests.gateway.nodes import dcmtk, gateway, until
from tests.requirements import need_data

ROUNDS = 5
_PEER_PORT = 11113


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        rates = isolated(measure, scratch)
    yield Row("gateway: one flush of the disk, ms", rates.pop("flush"))
    for case, (theirs, ours) in rates.items():
        yield Row(f"gateway: {case}, storescp, images/s", theirs)
        yield Row(f"gateway: {case}, ours, images/s", ours)
        yield at_least(f"gateway: {case}, against storescp, ×", ours / theirs, 0.5)


def measure(scratch: str) -> dict[str, object]:
    assert_isolated()
    root, studies = Path(scratch), need_data("studies")
    mr, ct = (_series(studies / it, root / it) for it in ("brain-mr/MR6", "head-ct"))
    tuned = {"TCP_NODELAY": "1"}
    cases = {
        "MR, a sender as it comes": (mr, 1, 2, {}),
        "MR, one association": (mr, 1, 25, tuned),
        "CT, one association": (ct, 1, 10, tuned),
        "MR, four associations": (mr, 4, 10, tuned),
    }
    (root / "peer").mkdir()
    # At its best: no delayed packets, its largest PDU, no parsing, and a process per association.
    peer = [dcmtk("storescp"), "--fork", "+B", "+xa", "-pdu", "131072", "-od", root / "peer"]
    flags = ["--model", "brain-mri", "--allow-demonstration", "--output", root / "results"]
    found: dict[str, object] = {"flush": _flush_ms(root)}
    with (
        subprocess.Popen([*peer, str(_PEER_PORT)], env=os.environ | tuned) as storescp,
        gateway(root / "spool", *flags, "--settle", 3600) as node,
    ):
        try:
            until(_listens)
            for case, work in cases.items():
                rounds = [
                    [_rate(it, *work) for it in (_PEER_PORT, node.port)] for _ in range(ROUNDS)
                ]
                found[case] = np.median(rounds, axis=0).tolist()
        finally:
            storescp.terminate()
    return found


def _series(source: Path, folder: Path) -> list[Path]:
    """Uncompressed, as a scanner sends it."""
    folder.mkdir(parents=True)
    for path in source.iterdir():
        dataset = dcmread(path)
        if dataset.file_meta.TransferSyntaxUID.is_compressed:
            dataset.decompress()
        dataset.save_as(folder / path.name)
    return sorted(folder.iterdir())


def _rate(
    port: int, files: list[Path], senders: int, repeats: int, tuning: dict[str, str]
) -> float:
    """Each image gets a new UID, and each repeat of the files is a new series."""
    command = [dcmtk("storescu"), "-R", "-aec", "DROPWEIGHTS", "--repeat", str(repeats)]
    command += ["+IR", str(len(files)), "127.0.0.1", str(port), *map(str, files)]
    os.sync()  # Or one contender would pay for writing what the other left in the cache.
    start = time.perf_counter()
    running = [subprocess.Popen(command, env=os.environ | tuning) for _ in range(senders)]
    assert not any([it.wait() for it in running])  # noqa: C419
    return senders * repeats * len(files) / (time.perf_counter() - start)


def _flush_ms(folder: Path) -> float:
    times = []
    for number in range(50):
        with (folder / f"flushed-{number}").open("wb", buffering=0) as file:
            file.write(bytes(2**17))
            start = time.perf_counter()
            os.fsync(file.fileno())
            times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def _listens() -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", _PEER_PORT)):
        return True
    return False
