"""Our bound graph beside other ways to get M×T passes, on equal networks and threads."""

import shutil
from collections.abc import Iterator, Mapping

import torch

from benchmarks import libraries
from benchmarks.contenders import check_agreement, check_passes, ours, papers_loop
from benchmarks.expert import Expert
from benchmarks.harness import Row, at_least, race
from benchmarks.subjects import Contender, Subject, built_in, fastest
from dropweights.cores import available_cores

BATCHES = (1, 16)
LIBRARY_TARGETS = {("paper-cnn", 1): 6.0, ("paper-cnn", 16): 12.0}
EXPERT_TARGETS = {("paper-cnn", 1): 1.2, ("paper-cnn", 16): 1.2}
INT8 = "ours in int8"
MASKS = {
    "papers' loop": "drawn weight masks",
    "Baal": "drawn input masks",
    "TorchUncertainty": "drawn input masks",
    "expert PyTorch": "stored weight masks",
    "ours": "stored weight masks",
    INT8: "stored weight masks",
}


def rows() -> Iterator[Row]:
    torch.set_num_threads(available_cores())
    yield Row("every contender's share of the CPU, threads", available_cores())
    for name in ("paper-cnn", "small-cnn"):
        subject = built_in(name)
        expert = Expert(subject, "cpu", torch.float32)
        field = {
            "papers' loop": {"eager": papers_loop(subject, "cpu", torch.float32)},
            "Baal": libraries.baal(subject),
            "TorchUncertainty": libraries.torch_uncertainty(subject),
            "expert PyTorch": {},
            "ours": {"ONNX Runtime": ours(subject, "cpu")},
            INT8: {"ONNX Runtime": ours(subject, "cpu", "int8")},
        }
        for batch in BATCHES:
            pixels = subject.pixels(batch)
            tuned, form = expert.tuned(pixels, compiled=bool(shutil.which("g++")))
            check_agreement(field["ours"]["ONNX Runtime"](pixels), tuned(pixels))
            yield from _compare(subject, batch, field | {"expert PyTorch": {form: tuned}})


def _compare(
    subject: Subject, batch: int, field: Mapping[str, Mapping[str, Contender]]
) -> Iterator[Row]:
    forms = {name: fastest(subject, batch, choices) for name, choices in field.items()}
    calls = {name: subject.feeding(field[name][form], batch) for name, form in forms.items()}
    for name, call in calls.items():
        check_passes(name, call(), subject)
    times = race(calls)

    title = f"{subject}, batch {batch}"
    for name, seconds in times.items():
        terms = f"{forms[name]}; {MASKS[name]} on {subject.masked}"
        yield Row(f"{title}: {name} ({terms}), ms per image", seconds / batch * 1e3)
    for rival, seconds, targets in (
        ("the faster library", min(times["Baal"], times["TorchUncertainty"]), LIBRARY_TARGETS),
        ("expert PyTorch", times["expert PyTorch"], EXPERT_TARGETS),
    ):
        name, gain = f"{title}: ours against {rival}, ×", seconds / times["ours"]
        target = targets.get((subject.name, batch))
        yield at_least(name, gain, target) if target else Row(name, gain)
        yield Row(f"{title}: {INT8} against {rival} in fp32, ×", seconds / times[INT8])
