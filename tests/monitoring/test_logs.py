import subprocess
import sys

PROGRAM = """
import logging
from dropweights.monitoring.logs import log_as_json

log_as_json()
for _ in range(5000):
    logging.getLogger("dropweights").error("a line")
"""


def test_a_log_that_nobody_reads_does_not_stop_the_process():
    with subprocess.Popen([sys.executable, "-c", PROGRAM], stderr=subprocess.PIPE) as process:
        try:
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()
        assert b'"message": "a line"' in process.stderr.readline()
