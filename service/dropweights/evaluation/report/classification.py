"""The words and tables of a classifier's report."""

from collections.abc import Iterator

from dropweights.evaluation.classification import ClassificationResults
from dropweights.evaluation.report import shared_tables
from dropweights.evaluation.report.formatting import counted, number, percent, title
from dropweights.evaluation.report.presentation import Presentation
from dropweights.evaluation.report.table import Cell, Table, as_cell


class ClassificationPresentation(Presentation[ClassificationResults]):
    def findings(self) -> Iterator[str]:
        r = self.results
        low, high = map(percent, r.accuracy_interval)
        yield (
            f"With nothing referred, {percent(r.accuracy)} of its labels would be right "
            f"(95% interval {low} to {high})."
        )
        if missed := {name: row for name, row in r.per_class.items() if row.missed.count}:
            name, row = max(missed.items(), key=lambda item: item[1].missed.value)
            labels = ", ".join(f"{count:,} as {other}" for other, count in row.missed_as.items())
            yield (
                f"The class most often missed was {name}: {row.missed.count:,} of its "
                f"{counted(row.missed.total, 'image')} ({percent(row.missed.value)}) were "
                f"{self.missed}, {labels}."
            )

    def tiles(self) -> dict[str, Cell]:
        r = self.results
        return {
            "Images accepted": as_cell(r.accepted),
            "Accuracy if accepted": as_cell(r.accepted_accuracy),
            "Accuracy if referred": as_cell(r.referred_accuracy),
            "Overall accuracy": Cell(
                percent(r.accuracy), " to ".join(map(percent, r.accuracy_interval))
            ),
        }

    def tables(self) -> dict[str, Table]:
        r = self.results
        # The page has the whole matrix, which for 20 named classes fits no terminal.
        confusions = [
            (truth, predicted, count)
            for truth, row in zip(r.classes, r.confusion_matrix, strict=True)
            for predicted, count in zip(r.classes, row, strict=True)
            if count and truth != predicted
        ]
        return {
            "classes": Table(
                ("True class", "Images", "Referred", "Accepted and missed"),
                ((k, it.recall.total, it.referred, it.missed) for k, it in r.per_class.items()),
                title="What becomes of each class",
            ),
            "confusions": Table(
                ("True class", "Labelled as", "Images"),
                sorted(confusions, key=lambda row: -row[2]),
                words=[1],
                title="The commonest confusions",
                brief=5,
            ),
            "mistakes": shared_tables.mistakes(r.confident_errors),
            "measures": Table(
                ("Measure", "AUROC for errors", "AURC", "Spearman ρ", "ρ, labels shuffled"),
                (
                    (
                        title(name) + " (decides referral)" * (name == r.measure),
                        *map(number, (it.auroc, it.aurc, it.spearman, it.spearman_shuffled)),
                    )
                    for name, it in r.measures.items()
                ),
                title="Uncertainty as a detector of the model's own errors",
            ),
            "scores": shared_tables.scores(r, shared_tables.SCORES),
        }

    def charts(self) -> dict[str, bytes]:
        from dropweights.evaluation.report import charts, classification_charts

        return charts.draw(self.results, classification_charts.CHARTS)
