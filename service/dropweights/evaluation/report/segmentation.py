"""The words and tables of a segmentation's report."""

from collections.abc import Iterator, Mapping, Sequence

from dropweights.evaluation.bounds import Check
from dropweights.evaluation.report import shared_tables
from dropweights.evaluation.report.formatting import (
    UNDEFINED,
    counted,
    number,
    percent,
    span,
    title,
)
from dropweights.evaluation.report.presentation import Presentation
from dropweights.evaluation.report.table import Cell, Table, as_cell
from dropweights.evaluation.segmentation.results import Case, MaskResults, Structure
from dropweights.evaluation.segmentation.surfaces import TOLERANCES_MM

_OVERLAPS = {
    "iou": ("IoU", "Overlap of the foreground over its union; mean per image"),
    "dice": ("Dice", "Twice the overlap over the two areas; mean per image"),
    "mean_precision": ("Mean precision", "Objects matched, over IoU thresholds 0.5 to 0.95"),
    "pixel_accuracy": ("Pixel accuracy", "Share of all pixels with the right class"),
    "image_pixel_accuracy": ("Pixel accuracy per image", "The same, with images weighing alike"),
    "accepted_dice": ("Dice if accepted", "Mean over the accepted images"),
    "referred_dice": ("Dice if referred", "Mean over the referred images"),
}

_SCORES = {name: shared_tables.SCORES[name] for name in ("nlpd", "brier", "ece")} | {
    "auroc": ("AUROC, pixels", "How well entropy finds wrong pixels; 0.5 is chance, 1 is perfect"),
    "score_auroc": ("AUROC, images", "How well the referral score finds poor masks"),
    "score_spearman": ("Spearman ρ", "Rank correlation of the referral score with 1 − Dice"),
}


class MaskPresentation(Presentation[MaskResults]):
    error_limit = "limit on poor masks"
    wrong = "had a poor mask"
    missed = "accepted with a poor mask of it"

    def row_name(self, check: Check) -> str:
        if check.kind == "selective":
            return f"Dice below {self.results.dice_floor:g} when accepted"
        return super().row_name(check)

    def findings(self) -> Iterator[str]:
        r = self.results
        yield (
            f"A mask is poor if its Dice, an overlap with the true mask from 0 to 1, is below "
            f"{r.dice_floor:g}. With nothing referred, {r.poor.count:,} of "
            f"{counted(r.images, 'mask')} ({percent(r.poor.value)}) would be poor, "
            f"and {percent(r.pixel_accuracy)} of pixels would be right."
        )
        dices = {name: it.image_dice for name in r.misses if (it := r.per_class[name]).images}
        if len(dices) > 1:
            name, dice = min(dices.items(), key=lambda item: item[1])
            yield f"The class with the lowest mean Dice was {name}, at {number(dice)}."
        for name, structure in r.structures.items():
            if structure.covered:
                yield (
                    f"The interval held the true volume of {name} in {structure.covered.count:,} "
                    f"of {counted(structure.covered.total, 'scan')}, and reached "
                    f"{percent(structure.half_width)} of that volume to either side on average."
                )
        yield (
            f"Mean precision, which scores separate objects, is {number(r.mean_precision)}. The "
            "model's objects are the connected parts of its mask, so objects that touch count as "
            f"one. True objects are instance labels in {counted(r.instance_labelled, 'image')}, "
            f"and connected parts in {r.images - r.instance_labelled:,}."
        )

    def tiles(self) -> dict[str, Cell]:
        r = self.results
        overlaps = {_OVERLAPS[key][0]: self._overlap(key) for key in ("accepted_dice", "dice")}
        return {"Images accepted": as_cell(r.accepted), **overlaps, "Poor masks": as_cell(r.poor)}

    def tables(self) -> dict[str, Table]:
        r = self.results
        return {
            "overlaps": Table(
                ("At source size", "Value", "Meaning"),
                ((name, self._overlap(key), meaning) for key, (name, meaning) in _OVERLAPS.items()),
                words=[2],
            ),
            "classes": Table(
                ("Class", "Images with it", "Mean Dice", "Poor masks of it", "Accepted and poor"),
                (
                    (
                        *(
                            name,
                            it.images,
                            Cell(number(it.image_dice), span(it.image_dice_interval)),
                        ),
                        *(misses.not_found, misses.missed),
                    )
                    for name, misses in r.misses.items()
                    for it in [r.per_class[name]]
                ),
                title="Each class, in the images that hold it",
            ),
            **(_structure_tables(r.structures) if r.structures else {}),
            "pixels": Table(
                ("Class", "Share of pixels", "Dice", "IoU", "Recall", "Precision"),
                (
                    (
                        *(name, percent(it.pixels / r.pixels), number(it.dice), number(it.iou)),
                        *map(percent, (it.recall, it.precision)),
                    )
                    for name, it in r.per_class.items()
                ),
                title="Each class, with all pixels pooled",
            ),
            "worst": _cases("The worst cases", r.worst),
            "best": _cases("The best cases", r.best),
            "measures": Table(
                ("Measure", "AUROC for wrong pixels"),
                ((title(name), number(value)) for name, value in r.pixel_auroc.items()),
            ),
            "scores": shared_tables.scores(r, _SCORES),
        }

    def charts(self) -> dict[str, bytes]:
        from dropweights.evaluation.report import charts, segmentation_charts

        return charts.draw(self.results, segmentation_charts.CHARTS)

    def _overlap(self, key: str) -> Cell:
        return Cell(number(getattr(self.results, key)), span(self.results.intervals[key]))


def _structure_tables(structures: Mapping[str, Structure]) -> dict[str, Table]:
    surface_dice = [f"Surface Dice, {tolerance} mm" for tolerance in TOLERANCES_MM]
    return {
        "surfaces": Table(
            ("Class", "Mean HD95, mm", "Worst HD95, mm", *surface_dice, "In one mask only"),
            (
                (
                    *(name, number(it.hd95_mm), number(it.worst_hd95_mm)),
                    *(Cell(number(dice[0]), span(dice[1:])) for dice in it.surface_dice.values()),
                    it.unmatched,
                )
                for name, it in structures.items()
            ),
            title="Each structure's outline",
        ),
        "volumes": Table(
            ("Class", "Mean, ml", "Bias, ml", "Mean error", "In its interval", "Half-width"),
            (
                (
                    *(name, number(it.true_ml), number(it.bias_ml), percent(it.volume_error)),
                    *(it.covered or UNDEFINED, percent(it.half_width)),
                )
                for name, it in structures.items()
            ),
            title="Each structure's volume",
        ),
    }


def _cases(heading: str, cases: Sequence[Case]) -> Table:
    return Table(
        ("File", "Dice as judged", "Pooled Dice", "IoU", "Score", "Decision"),
        (
            (
                it.file,
                *map(number, (it.judged_dice, it.dice, it.iou, it.score)),
                "Accepted" if it.accepted else "Referred",
            )
            for it in cases
        ),
        words=[5],
        title=heading,
    )
