"""The releases that `export` writes, beside other ways to get M×T passes from the same networks.

fp32 is compared with fp32. Then each side gets its fastest precision that passes export's own check
on labels: int8 for ours, and bf16 for PyTorch.
"""

import shutil
from collections.abc import Iterator, Mapping

import torch

from benchmarks import libraries
from benchmarks.contenders import check_agreement, check_passes, papers_loop
from benchmarks.expert import Expert
from benchmarks.harness import Row, at_least, race
from benchmarks.releases import Trained, trained
from benchmarks.subjects import Contender, Subject, fastest, of_run
from dropweights import Predictor
from dropweights.cores import available_cores
from dropweights.quantization.verification import CHANGED_LABELS

MODELS = ("paper-cnn", "brain-mri", "resnet-50")
EXPERT_TARGETS = {1: 2, 16: 1.3}
OURS, EXPERT, LIBRARIES = "ours", "expert PyTorch", ("Baal", "TorchUncertainty")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}

Field = dict[tuple[str, str], dict[str, Contender]]
"""By contender and precision, its forms."""


def rows() -> Iterator[Row]:
    torch.set_num_threads(available_cores())
    for name in MODELS:
        with trained(name, "int8") as made:
            yield from _model(made)


def _model(made: Trained) -> Iterator[Row]:
    predictors = {key: Predictor(it / made.name) for key, it in made.repositories.items()}
    subject = of_run(made.run, predictors["fp32"].release)
    field: Field = {(OURS, key): {"ONNX Runtime": _ours(it)} for key, it in predictors.items()}
    experts = {key: Expert(subject, "cpu", dtype) for key, dtype in DTYPES.items()}
    validation = made.validation_pixels(predictors["fp32"])
    expected = _labels(_ours(predictors["fp32"]), validation)
    changed = _labels(experts["bf16"].tuned(validation[:1])[0], validation) != expected
    if changed.float().mean() > CHANGED_LABELS:
        del experts["bf16"]
    for key in experts:
        field["Baal", key] = libraries.baal(subject, DTYPES[key])
        # These repeat the whole network for every pass, which takes a backbone minutes.
        if made.name == "paper-cnn":
            field["TorchUncertainty", key] = libraries.torch_uncertainty(subject, DTYPES[key])
            field["the papers' loop", key] = {"eager": papers_loop(subject, "cpu", DTYPES[key])}
    for batch in EXPERT_TARGETS:
        pixels = subject.pixels(batch)
        for key, expert in experts.items():
            tuned, form = expert.tuned(pixels, compiled=bool(shutil.which("g++")))
            field[EXPERT, key] = {form: tuned}
            if key == "fp32":
                check_agreement(_ours(predictors[key])(pixels), tuned(pixels))
        yield from _compare(subject, batch, field)


def _ours(predictor: Predictor) -> Contender:
    """With all of the graph's outputs, the novelty check's features among them."""
    return lambda pixels: torch.from_numpy(predictor.run(pixels.numpy()).logits)


def _labels(contender: Contender, pixels: torch.Tensor) -> torch.Tensor:
    logits = torch.cat([contender(it) for it in pixels.split(1)])
    return logits.softmax(dim=3).mean(dim=(1, 2)).argmax(dim=1)


def _compare(subject: Subject, batch: int, field: Field) -> Iterator[Row]:
    forms = {key: fastest(subject, batch, choices) for key, choices in field.items()}
    calls = {" in ".join(key): subject.feeding(field[key][it], batch) for key, it in forms.items()}
    for name, call in calls.items():
        check_passes(name, call(), subject)
    times = dict(zip(forms, race(calls).values(), strict=True))

    title = f"{subject}, batch {batch}"
    for (name, precision), form in forms.items():
        taken = times[name, precision] / batch * 1e3
        yield Row(f"{title}: {name} in {precision} ({form}), ms per image", taken)
    yield at_least(
        f"{title}: fp32 against {EXPERT} in fp32, ×", times[EXPERT, "fp32"] / times[OURS, "fp32"], 1
    )
    for rival, names, target in (
        (EXPERT, [EXPERT], EXPERT_TARGETS[batch]),
        ("the faster library", LIBRARIES, 10),
    ):
        gain = _best(times, *names) / _best(times, OURS)
        yield at_least(f"{title}: against {rival}, each in its fastest precision, ×", gain, target)


def _best(times: Mapping[tuple[str, str], float], *names: str) -> float:
    return min(taken for (name, _), taken in times.items() if name in names)
