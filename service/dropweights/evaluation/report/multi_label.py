"""The words and tables of a multi-label report."""

from collections.abc import Iterator

from dropweights.evaluation.multi_label import MultiLabelResults
from dropweights.evaluation.report import shared_tables
from dropweights.evaluation.report.formatting import counted, number, percent
from dropweights.evaluation.report.presentation import Presentation
from dropweights.evaluation.report.table import Cell, Table, as_cell


class MultiLabelPresentation(Presentation[MultiLabelResults]):
    wrong = "had the wrong answer"
    missed = "accepted as not having it"
    unknown = "The model does not look for them, so an accepted answer does not rule them out."

    def findings(self) -> Iterator[str]:
        r = self.results
        yield (
            "An image is accepted only if every finding is. Taking each finding on its own, "
            f"the model accepted {r.accepted_cells.count:,} of "
            f"{counted(r.accepted_cells.total, 'answer')} ({percent(r.accepted_cells.value)})."
        )
        if unknown := sum(it.unknown for it in r.per_finding.values()):
            yield (
                f"The truth is blank or uncertain for {counted(unknown, 'other answer')}, which "
                "the figures for each finding leave out."
            )
        if missed := {name: it.missed for name, it in r.misses.items() if it.missed.count}:
            name, worst = max(missed.items(), key=lambda item: item[1].value)
            yield (
                f"The finding most often missed was {name}: {worst.count:,} of its "
                f"{counted(worst.total, 'image')} ({percent(worst.value)}) were {self.missed}."
            )

    def tiles(self) -> dict[str, Cell]:
        r = self.results
        certified = sum(it.certified for it in r.per_finding.values())
        return {
            "Findings certified": Cell(f"{certified} of {len(r.classes)}"),
            "Whole images accepted": as_cell(r.accepted),
            "Single findings accepted": as_cell(r.accepted_cells),
            "Accuracy if accepted": as_cell(r.accepted_cell_accuracy),
        }

    def tables(self) -> dict[str, Table]:
        r = self.results
        return {
            "findings": Table(
                ("Finding", "Truth known", "Accepted", "Accuracy if accepted", "Missed"),
                (
                    (
                        Cell(name, "" if it.certified else "not certified"),
                        Cell(f"{it.known:,}", f"{it.unknown:,} left out" if it.unknown else ""),
                        *(it.accepted, it.accepted_accuracy, r.misses[name].missed),
                    )
                    for name, it in r.per_finding.items()
                ),
                title="The decisions for each finding",
            ),
            "uncertified": Table(
                ("Finding", "Why it is not certified"),
                ((k, it.shortfall) for k, it in r.certificate.findings.items() if it.shortfall),
                words=[1],
            ),
            "mistakes": shared_tables.mistakes(r.confident_errors),
            "scores": Table(
                ("Finding", "AUROC for errors", "AURC", "NLPD", "Brier", "ECE"),
                (
                    (name, *map(number, (it.auroc, it.aurc, it.nlpd, it.brier, it.ece)))
                    for name, it in r.per_finding.items()
                ),
                title="Uncertainty as a detector of the model's own errors, and calibration",
            ),
        }

    def charts(self) -> dict[str, bytes]:
        from dropweights.evaluation.report import charts

        return charts.draw(self.results, (charts.reliability, charts.settling))
