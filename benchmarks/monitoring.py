"""How soon a shift or a broken limit is noticed, how rarely by mistake, and at what cost.

`DROPWEIGHTS_REPOSITORY` names another `brain-mri` than the bundled one.
"""

import asyncio
import csv
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import Row, at_most
from benchmarks.label_simulation import DELTA, labels_until_broken
from benchmarks.shift_simulation import alarm_after, false_suspensions
from dropweights import Prediction, Predictor
from dropweights.engine.core import Engine
from dropweights.engine.jobs import Call, Job, Request
from dropweights.engine.settings import EngineSettings
from dropweights.monitoring.audit import Audit
from dropweights.monitoring.drift.observer import Drift
from dropweights.monitoring.drift.watch import Sighting, Watch
from dropweights.monitoring.identifiers import AuditKey

MODEL = "brain-mri"
BRAIN = Path(
    os.environ.get("DROPWEIGHTS_TEST_DATA", Path(__file__).parents[2] / "shared/data"), "brain"
)
LINES, LABELS = 1_000_000, 100_000
_SECRET = b"a key for the benchmark alone"


def rows() -> Iterator[Row]:
    yield from simulations()
    with (BRAIN / "manifest.csv").open() as file:
        paths = [BRAIN / row["path"] for row in csv.DictReader(file) if row["site"] == "web-b"]
    predictor = Predictor(MODEL, repository=os.environ.get("DROPWEIGHTS_REPOSITORY"))
    yield at_most(
        "web-b: patients until the suspension, median", until_suspended(predictor, paths), 150
    )
    with TemporaryDirectory() as scratch:
        log = Path(scratch, "served.jsonl")
        each, share = asyncio.run(cost(paths, log))
        yield Row("the test for shift, a new patient in each image: CPU an image, µs", each * 1e6)
        yield at_most("the same, of the engine's CPU, %", 100 * share, 3)
        yield from long_log(log)


def simulations() -> Iterator[Row]:
    random = np.random.default_rng(1)
    for cases in (170, 1000):
        found = false_suspensions(random, 1000, cases) / 10
        yield at_most(f"false suspensions, {cases} calibration cases, % of runs", found, 1)
    for quiet in (0, 5000):
        for rise in (0.5, 0.8):
            delays = [alarm_after(random, quiet, novelty=rise, score=rise) for _ in range(200)]
            name = f"scores rise by {rise} SD after {quiet} patients: patients counted, median"
            yield Row(name, float(np.median(delays)))
    for limit in (0.05, 0.1):
        wrongly = np.isfinite(labels_until_broken(random, limit, limit, 2000, 5000)).mean()
        yield at_most(
            f"a risk at its limit of {limit}: called broken, % of runs", 100 * wrongly, 100 * DELTA
        )
        delays = labels_until_broken(random, 3 * limit, limit, 1000, 1000, share=0.5).tolist()
        yield at_most(
            f"three times {limit}, beside miss caps: labels, median", float(np.median(delays)), 200
        )


def until_suspended(predictor: Predictor, paths: list[Path], runs: int = 200) -> float:
    """Images drawn with replacement under new ids, as the server counts them."""
    if not (rankings := predictor.release.rankings()):
        sys.exit(f"{predictor.release} has no reference scores")
    ranking, random = rankings.of(0), np.random.default_rng(0)
    answers = [it for it in predictor.predict_many(paths) if isinstance(it, Prediction)]
    ranks = [ranking.ranks(it.novelty, it.score) for it in answers]

    def run() -> float:
        watch = Watch()
        for patient, drawn in enumerate(random.integers(len(ranks), size=2000).tolist(), 1):
            watch.see(Sighting(0, "", patient, 0, ranks[drawn], ranking.cases, ranking.decisive))
            if watch.scanners[""].shifted:
                return patient
        return np.inf

    return float(np.median([run() for _ in range(runs)]))


class _Timed(Drift):
    seconds = 0.0

    def review(self, job: Job, prediction: Prediction) -> Prediction:
        start = time.thread_time()
        prediction = super().review(job, prediction)
        self.seconds += time.thread_time() - start
        return prediction


async def cost(paths: list[Path], log: Path, images: int = 1024) -> tuple[float, float]:
    """CPU seconds an image, and their share of all. Two timed runs differ by more than that."""
    key, contents, ids = AuditKey(_SECRET), [it.read_bytes() for it in paths], count()
    drift, audit = _Timed("alert", log.with_name("state"), key), Audit(str(log), key=key)
    async with Engine(EngineSettings(), [drift, audit]) as engine:
        began = time.process_time()
        for first in range(0, images, 128):
            batch = [contents[it % len(contents)] for it in range(first, first + 128)]
            requests = [Request(MODEL, it, patient_id=str(next(ids))) for it in batch]
            await asyncio.gather(*(engine.submit(it, Call("Predict")) for it in requests))
            start = time.thread_time()
            drift.sync([(it.name, it.number) for it in engine.models])
            drift.seconds += time.thread_time() - start
        spent = time.process_time() - began
    audit.close()
    return drift.seconds / images, drift.seconds / spent


def long_log(served: Path) -> Iterator[Row]:
    """A year of real lines under new ids: five scanners, and two images for each patient."""
    real = [json.loads(line) for line in served.read_bytes().splitlines()]
    log, labels, secret = (served.with_name(it) for it in ("year.jsonl", "labels.csv", "key"))
    key, start = AuditKey(_SECRET), datetime(2027, 1, 1, tzinfo=UTC)
    secret.write_bytes(_SECRET)
    with log.open("w") as lines, labels.open("w") as table:
        table.write("instance_uid,label\n")
        for number in range(LINES):
            image, patient = (
                key.hash("instance", str(number)),
                key.hash("patient", str(number // 2)),
            )
            line = real[number % len(real)] | {
                "time": (start + timedelta(seconds=31 * number)).isoformat(),
                "scanner": f"{number // 2 % 5 + 1:016x}",
                "image_sha256": image * 2,
                **dict.fromkeys(("answer_id", "instance_hash"), image),
                **dict.fromkeys(("patient_hash", "study_hash", "series_hash"), patient),
            }
            lines.write(json.dumps(line, separators=(",", ":")) + "\n")
            if number % (LINES // LABELS) == 0:
                table.write(f"{number},{line['label']}\n")
    command = [
        sys.executable,
        "-m",
        "dropweights",
        "monitor",
        "--audit-log",
        log,
        "--labels",
        labels,
    ]
    command += ["--audit-key", secret, "--report", log.with_name("report.html"), "--json"]
    began = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        assert process.stdout
        found = json.loads(process.stdout.read())
        usage = os.wait4(process.pid, 0)[2]
    assert (found["versions"][0]["total"]["answers"], found["unmatched_labels"]) == (LINES, 0)
    name = (
        f"monitor, {LINES:,} lines of {log.stat().st_size // LINES:,} bytes and {LABELS:,} labels"
    )
    yield at_most(f"{name}, s", time.perf_counter() - began, 30)
    yield Row("the same, CPU s", usage.ru_utime + usage.ru_stime)
    yield at_most("the same, peak MB", usage.ru_maxrss / 1024, 1000)
