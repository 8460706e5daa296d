"""Runs a function in a network namespace that has only loopback.

Orthanc and `storescp` bind every address, so they start nowhere else. Whatever the function starts
ends with it.
"""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from tests.requirements import ROOT, missing, need_program

_OUTSIDE = "DROPWEIGHTS_TEST_OUTER_NETWORK"


def _network():
    return str(Path("/proc/self/ns/net").readlink())


def assert_isolated():
    assert os.environ.get(_OUTSIDE, _network()) != _network(), "call this through `isolated`"


def isolated(function, *arguments):
    """Return what a module-level function returns. It gets its arguments as text."""
    unshare = [need_program("unshare"), "--map-root-user", "--net", "--pid", "--mount-proc"]
    unshare += ["--kill-child", "sh", "-euc", 'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; "$@"']
    unshare += ["sh"]
    if (tried := subprocess.run([*unshare, "true"], capture_output=True, text=True)).returncode:
        missing(f"needs a network namespace: {tried.stderr.strip()}")
    call = [sys.executable, "-m", __name__, function.__module__, function.__name__]
    done = subprocess.run(
        [*unshare, *call, *map(str, arguments)],
        stdout=subprocess.PIPE,
        env=os.environ | {_OUTSIDE: _network()},
        cwd=ROOT,
        timeout=900,
        check=True,
    )
    return json.loads(done.stdout)


if __name__ == "__main__":
    assert_isolated()
    module, name, *given = sys.argv[1:]
    print(json.dumps(getattr(import_module(module), name)(*given)))
