"""A real `dropweights serve` process on free loopback ports."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

COMMAND = [sys.executable, "-m", "dropweights"]


@dataclass
class Server:
    process: subprocess.Popen
    address: str
    metrics_url: str
    log_path: Path | None = None
    http_address: str | None = None

    def logged(self, words=""):
        """The log's records whose message has these words. gRPC's own lines are not JSON."""
        lines = self.log_path.read_text().splitlines(keepends=True)
        records = [json.loads(it) for it in lines if it.startswith("{") and it.endswith("\n")]
        return [record for record in records if words in record["message"]]

    def metrics_text(self):
        with build_opener(ProxyHandler({})).open(self.metrics_url, timeout=10) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.metrics_text())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


@contextmanager
def serving(*arguments, program=COMMAND, **popen):
    command = [*program, "serve", "--port", "0", "--metrics-port", "0", *map(str, arguments)]
    with (
        NamedTemporaryFile("a") as log,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, **{"stderr": log, **popen}
        ) as process,
    ):
        try:
            found = re.search(r"on (\S+), with metrics on (\S+/metrics)", process.stdout.readline())
            assert found, "the server did not start"
            said = process.stdout.readline() if "--http-port" in command else ""
            yield Server(process, *found.groups(), Path(log.name), *re.findall(r"//(\S+)/", said))
        except BaseException:
            sys.stderr.write(Path(log.name).read_text())
            raise
        finally:
            process.terminate()
            process.wait(timeout=60)


def cli(*arguments, **options):
    """Run the command to its end."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
