"""A 2D model's answer for a series: slice by slice, and then for the whole."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from math import prod
from typing import Any, get_args

import numpy as np

from dropweights.answers.predictions import predictions
from dropweights.imaging.series.stack import Series
from dropweights.imaging.volume_rule import voxel_ml
from dropweights.inputs import ModelInput, prepare_slices
from dropweights.limits import Limits
from dropweights.policy.decision import Policy
from dropweights.policy.series import (
    SliceScores,
    deciding_header,
    roll_up_of,
    series_arrays,
    series_policy,
)
from dropweights.prediction import MapName, Prediction, Reason, Segmentation, Uncertainty, Volume
from dropweights.tasks.base import GraphRunner, Inference


@dataclass(frozen=True)
class SliceBySlice:
    """`release` is the hash that each answer carries."""

    policy: Policy
    release: str
    run: GraphRunner
    limits: Limits

    def answer(self, series: Series, samples: bool, maps: Collection[MapName]) -> Prediction:
        stack = None if self.policy.task.batched else self._empty_stack(series, maps)
        shown: dict[int, Prediction] = {}
        logits = []
        for places, inputs in self._batches(series):
            inference = self.policy.task.infer(self.run, inputs, maps, self.limits)
            for place, found in zip(places, self._answers(inference, inputs, samples), strict=True):
                if stack and found.segmentation:
                    _put_slice(stack, found.segmentation, series.axis, place)
                shown[place] = replace(found, segmentation=None) if stack else found
            if not stack:
                logits.append(inference.arrays["logits"])
        answers = list(shown.values())
        if stack:
            whole = self._stacked(series, answers, stack)
        else:
            novelty = np.array([it.novelty for it in answers])
            scores = SliceScores(np.concatenate(logits), novelty, series.fault == "missing_slices")
            whole = self._rolled_up(series, scores, samples)
        blank = self._blank(samples) if len(shown) < len(series.slices) else whole
        return replace(whole, slices=[shown.get(it, blank) for it in range(len(series.slices))])

    def _batches(self, series: Series) -> Iterator[tuple[list[int], list[ModelInput]]]:
        for batch in prepare_slices(series, self.policy.manifest.preprocessing, self.limits):
            if self.policy.task.batched:
                yield list(batch), list(batch.values())
            else:
                yield from (([place], [item]) for place, item in batch.items())

    def _answers(
        self, inference: Inference, inputs: Sequence[ModelInput], samples: bool
    ) -> list[Prediction]:
        headers = [item.header for item in inputs]
        return predictions(self.policy, self.release, inference, headers, [samples] * len(inputs))

    def _blank(self, samples: bool) -> Prediction:
        """A blank slice keeps its place, as a referral, and has no part in the series' answer."""
        rule = self.policy.manifest.preprocessing
        inputs = [ModelInput(np.zeros(rule.shape, rule.dtype))]
        (found,) = self._answers(self.policy.task.infer(self.run, inputs), inputs, samples)
        return replace(found.referred(["ineligible"]), failed_rule="blank", segmentation=None)

    def _rolled_up(self, series: Series, scores: SliceScores, samples: bool) -> Prediction:
        policy = series_policy(self.policy)
        inference = Inference(series_arrays(policy.task, roll_up_of(policy.task), [scores]))
        header = deciding_header(series, policy.manifest)
        return predictions(policy, self.release, inference, [header], [samples])[0]

    def _empty_stack(self, series: Series, maps: Collection[MapName]) -> Segmentation:
        """All background, which is what a blank slice stays."""
        classes = len(self.policy.manifest.classes)
        self.policy.task.check_answer_size(prod(series.shape), maps, self.limits)
        planes = {
            name: np.zeros((classes,) * (name == "probability") + series.shape, np.float32)
            for name in maps
        }
        if "probability" in planes:
            planes["probability"][0] = 1
        return Segmentation(np.zeros(series.shape, np.uint8), planes, 0, series.affine)

    def _stacked(self, series: Series, slices: list[Prediction], stack: Segmentation) -> Prediction:
        """Means over the slices, and the worst of their scores. Nothing certifies it."""
        manifest = self.policy.manifest
        counts = sum(np.bincount(it.ravel(), minlength=len(manifest.classes)) for it in stack.mask)
        foreground = dict(zip(manifest.classes[1:], np.asarray(counts)[1:].tolist(), strict=True))
        volumes = None
        if series.affine is not None:
            voxel = voxel_ml(series.affine)
            volumes = {name: Volume(count * voxel) for name, count in foreground.items()}

        def mean(field: str) -> dict[str, float]:
            rows = [list(getattr(it, field).values()) for it in slices]
            return dict(zip(manifest.classes, np.mean(rows, axis=0).tolist(), strict=True))

        gap = "missing_slices" if series.fault == "missing_slices" else None
        found = {why for it in slices for why in it.reasons if why != "uncertain"}
        found |= {"not_certified", "ineligible"} if gap else {"not_certified"}
        score = float(np.max([it.score for it in slices]))
        largest = max(foreground, key=foreground.__getitem__)
        return replace(
            slices[0],
            label=largest if foreground[largest] else manifest.classes[0],
            probabilities=mean("probabilities"),
            standard_deviation=mean("standard_deviation"),
            standard_error=mean("standard_error"),
            uncertainty=Uncertainty(
                *np.mean([astuple(it.uncertainty) for it in slices], 0).tolist()
            ),
            decision="refer",
            reasons=[why for why in get_args(Reason) if why in found],
            failed_rule=next((it.failed_rule for it in slices if it.failed_rule), gap),
            novelty=float(np.max([it.novelty for it in slices])),
            score=score,
            certificate=manifest.for_series().summary(),
            segmentation=replace(stack, score=score),
            volumes_ml=volumes,
        )


def _put_slice(stack: Segmentation, found: Segmentation, axis: int, place: int) -> None:
    where: tuple[Any, ...] = (..., place, *[slice(None)] * (2 - axis))
    stack.mask[where] = found.mask
    for name, values in found.maps.items():
        stack.maps[name][where] = values
