"""Generates the gRPC code from the proto: `make proto` runs this, and a test checks the result."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
GENERATOR = ROOT / ".floors" / "bin" / "python"
"""Generated code refuses any gRPC or protobuf that is older than its generator."""


def generate(folder):
    outputs = [f"--{kind}_out={folder}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
    subprocess.run(
        [
            GENERATOR,
            "-m",
            "grpc_tools.protoc",
            "-I.",
            *outputs,
            "dropweights/v1/inference.proto",
        ],
        cwd=ROOT / "proto",
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        check=True,
    )


if __name__ == "__main__":
    generate(Path(sys.argv[1]).resolve())
