"""`python -m benchmarks.gpu`: images per second, from the host's memory and back to it."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks.contenders import check_agreement, check_passes, ours, papers_loop
from benchmarks.expert import Expert
from benchmarks.harness import Row, race, show, write
from benchmarks.subjects import Contender, Subject, built_in, resnet
from dropweights.errors import DropweightsError
from dropweights.release.manifest import Precision

SUBJECTS = {
    "paper-cnn": partial(built_in, "paper-cnn"),
    "small-cnn": partial(built_in, "small-cnn"),
    "resnet-50": partial(resnet, shared=False),
    "resnet-50-shared": partial(resnet, shared=True),
}
DTYPES = {"fp32": torch.float32, "fp16": torch.float16}
OURS = "ours (ONNX Runtime)"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu for a trial run")
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--batches", nargs="+", type=int, help="1 4 16 64 256; on the CPU, 1")
    parser.add_argument("--precision", choices=DTYPES, default="fp32")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--out", type=Path, default=Path("bench-gpu.json"))
    arguments = parser.parse_args()
    device = arguments.device
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if device not in ["cpu", *gpus, *(["cuda"] if gpus else [])]:
        parser.error(f"PyTorch finds no device {device!r}; it has {', '.join(['cpu', *gpus])}")

    on_gpu = device != "cpu"
    hardware = torch.cuda.get_device_name(device) if on_gpu else "CPU trial"
    batches = arguments.batches or ((1, 4, 16, 64, 256) if on_gpu else (1,))
    torch.backends.cudnn.benchmark = True
    # As in a release, fp32 means fp32.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    compiled = on_gpu and not arguments.no_compile
    rows = (
        row
        for name in arguments.models
        for row in _compare(
            SUBJECTS[name](), hardware, device, arguments.precision, batches, compiled
        )
    )
    write(show(rows), arguments.out)


def _compare(
    subject: Subject,
    hardware: str,
    device: str,
    precision: Precision,
    batches: Sequence[int],
    compiled: bool,
) -> Iterator[Row]:
    expert = Expert(subject, device, DTYPES[precision])
    loop = papers_loop(subject, device, DTYPES[precision])
    served = _served(subject, device, precision)
    for batch in batches:
        pixels = subject.pixels(batch)
        tuned, form = expert.tuned(pixels, compiled)
        rival = f"{'expert PyTorch' if served else 'the bound computation in PyTorch'} ({form})"
        field = {"papers' loop": loop, rival: tuned}
        if served:
            field[OURS] = served
            check_agreement(served(pixels), tuned(pixels), precision)
        for name, contender in field.items():
            check_passes(name, contender(pixels), subject)
        calls = {name: subject.feeding(contender, batch) for name, contender in field.items()}
        times = race(calls) if device != "cpu" else race(calls, seconds=0.1, rounds=1)

        title = (
            f"{hardware}, {subject}, weight masks on {subject.masked}, {precision}, batch {batch}"
        )
        for name, seconds in times.items():
            yield Row(f"{title}: {name}, images/s", batch / seconds)
        if served:
            yield Row(f"{title}: ours against expert PyTorch, ×", times[rival] / times[OURS])


def _served(subject: Subject, device: str, precision: Precision) -> Contender | None:
    """Our graph, if ONNX Runtime can be had on this device."""
    missing = [
        name for name in ("joblib", "onnxruntime", "onnxscript", "scipy") if not find_spec(name)
    ]
    try:
        if not missing:
            return ours(subject, device, precision)
        cause = f"{missing[0]} is not installed"
    except DropweightsError as error:
        cause = str(error)
    print(f"{subject.name} is timed in PyTorch only: {cause}", file=sys.stderr)
    return None


if __name__ == "__main__":
    main()
