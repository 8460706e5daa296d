"""From joined answers to findings, by version, month and scanner."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dropweights.errors import InputError
from dropweights.monitoring.feedback import checks
from dropweights.monitoring.feedback.answers import ROW, Answers, Said, Stream
from dropweights.monitoring.feedback.labels import Labels, Truth, read_labels
from dropweights.monitoring.feedback.losses import loss_of, risks_of, unknown_labels
from dropweights.monitoring.feedback.results import Findings, Part, Shift, VersionReport
from dropweights.monitoring.identifiers import AuditKey
from dropweights.uncertainty.measures import Flags, Indices
from dropweights.uncertainty.shift import first_alarm

_DAY = 86_400_000
_INELIGIBLE = {"ineligible", "wrong_modality"}


def monitor(
    logs: Sequence[Path],
    labels_file: Path | None = None,
    key: AuditKey | None = None,
    model: str | None = None,
    repository: Path | None = None,
) -> Findings:
    """`repository` is only for the limits of releases whose lines do not state them."""
    labels = read_labels(labels_file, key) if labels_file else None
    answers = Answers(labels, key, model, repository)
    answers.read(logs)
    if not answers.streams:
        raise InputError(
            f"the audit logs hold no answer{f' of {model}' if model else ''}; give the files, in "
            "UTF-8, that --audit-log wrote or that a server's standard output went to"
        )
    models = np.sum([np.frombuffer(it, np.bool_) for it in answers.matched.values()], axis=0)
    if (models > 1).any():
        raise InputError(
            "some labels match the answers of more than one model; "
            "give --model, or add a column 'model' to the labels"
        )
    streams = sorted(answers.streams.values(), key=lambda it: (it.model, -it.version))
    return Findings(
        versions=[_Analysis(stream, labels).report() for stream in streams],
        keyed=any(answers.key_ids),
        damaged_lines=answers.skipped["damaged"],
        other_lines=answers.skipped["other"],
        labels=len(models),
        pending_labels=labels.pending if labels else 0,
        unmatched_labels=int((models == 0).sum()),
    )


def _flags(said: Said) -> tuple[bool, bool, bool]:
    """Whether the answer was accepted, was eligible, and was referred for a shift."""
    eligible = _INELIGIBLE.isdisjoint(said.reasons)
    return said.decision == "accept", eligible, "population_shift" in said.reasons


class _Analysis:
    """Its arrays have an entry for each distinct answer, in the order in which cases are drawn.

    That is by day, and by lot within it, so a patient's later visits change no earlier case.
    """

    def __init__(self, stream: Stream, labels: Labels | None) -> None:
        self._stream, self._labels = stream, labels
        self._said = [Said(*it) for it in stream.said]
        rows = np.frombuffer(stream.rows, ROW)
        flags = np.array([_flags(it) for it in self._said])[rows["said"]]
        # Of an image's repeats, a labelled and eligible one is kept: the last of the first day
        # that has any, since the answer about a whole series replaces that about a part of it.
        day = rows["time"] // _DAY
        order = np.lexsort((-rows["time"], day, ~flags[:, 1], rows["row"] < 0))
        kept = order[np.unique(rows["image"][order], return_index=True)[1]]
        kept = kept[np.lexsort((rows["image"][kept], day[kept]))]
        self._rows, self._repeats = rows[kept], len(rows) - len(kept)
        self._ranks = np.frombuffer(stream.ranks, np.float32).reshape(-1, 3)[kept]
        self._accepted, self._eligible, self._suspended = flags[kept].T
        self._labelled = self._rows["row"] >= 0
        self._skew = checks.label_skew(
            self._accepted[self._eligible], self._labelled[self._eligible]
        )
        self._ranked = self._draw(self._ranks[:, 0] >= 0)
        self._unknown: list[str] = []
        self._counted = list(self._count())

    def report(self) -> VersionReport:
        stream, rows = self._stream, self._rows
        months, month = np.unique(self._dates(rows["time"], "M"), return_inverse=True)
        scanners = sorted(stream.scanners)
        scanner = np.argsort([stream.scanners[it] for it in scanners])[rows["scanner"]]
        pairs, pair = np.unique(month * len(scanners) + scanner, return_inverse=True)
        both = [(str(months[it // len(scanners)]), scanners[it % len(scanners)]) for it in pairs]
        by_month = [(str(it), None) for it in months]
        return VersionReport(
            model=stream.model,
            version=stream.version,
            release=stream.release,
            task=stream.task,
            limits=stream.limits,
            first_day=str(self._dates(rows["time"].min())),
            last_day=str(self._dates(rows["time"].max())),
            repeats=self._repeats,
            ineligible=int((~self._eligible).sum()),
            unnamed=int((self._labelled & (rows["named"] == 0)).sum()),
            label_skew=self._skew,
            unknown_labels=self._unknown,
            total=self._parts(np.zeros_like(month), [(None, None)], checks.WHOLE_SHARE)[0],
            months=self._parts(month, by_month, checks.month_shares(len(months))),
            scanners=self._parts(scanner, [(None, it) for it in scanners], 1 / len(scanners)),
            months_and_scanners=self._parts(pair, both, 1 / len(both)),
            shifts=list(self._shifts()),
        )

    def _draw(self, among: Flags) -> Indices:
        """One answer of each patient who has any `among` them."""
        rows = np.flatnonzero(among)
        return np.asarray(rows[np.unique(self._rows["patient"][rows], return_index=True)[1]])

    def _count(self) -> Iterator[checks.Counted]:
        """A loss is worked out once for each distinct pair of an answer and a truth."""
        stream, numbers, usable = self._stream, dict[Truth, int](), self._labelled & self._eligible
        rows, given = self._rows[usable], self._labels.truths if self._labels else []
        truth = [numbers.setdefault(given[it], len(numbers)) for it in rows["row"].tolist()]
        truths, size = list(numbers), len(self._said)
        if stream.task and self._labels:
            self._unknown = unknown_labels(stream, truths, self._labels.file)
        pairs, pair = np.unique(np.array(truth, int) * size + rows["said"], return_inverse=True)
        risks = list(risks_of(stream))
        for risk, share in zip(risks, checks.shares_of(risks), strict=True):
            losses = [
                loss_of(risk, stream, self._said[it % size], truths[it // size])
                for it in pairs.tolist()
            ]
            known, counted, loss = flags = np.zeros((3, len(usable)), np.bool_)
            flags[:, usable] = np.array(losses, np.bool_).reshape(-1, 3)[pair].T
            cases = self._draw(known)
            yield checks.Counted(risk, cases[counted[cases]], loss[cases[counted[cases]]], share)

    def _parts(
        self, part: Indices, names: Sequence[tuple[str | None, str | None]], shares: ArrayLike
    ) -> list[Part]:
        def count(rows: NDArray[Any], weights: NDArray[Any] | None = None) -> NDArray[Any]:
            return np.bincount(part[rows], weights, len(names))

        def share(of: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
            with np.errstate(invalid="ignore"):
                return np.asarray(count(of, weights[of]) / count(of))

        delta = self._stream.limits.delta if self._stream.limits else 1
        found = [
            checks.check(it, part, len(names), shares, delta, self._skew) for it in self._counted
        ]
        everyone = np.ones(len(part), np.bool_)
        columns = (
            count(everyone),
            count(np.unique(self._rows["patient"] ^ part, return_index=True)[1]),
            share(everyone, self._accepted),
            count(self._suspended),
            share(self._accepted, self._labelled),
            share(self._eligible & ~self._accepted, self._labelled),
            share(self._ranked, self._ranks[:, 0]),
            share(self._ranked, self._ranks[:, 1]),
        )
        figures: list[Any] = [[it[index].item() for it in columns] for index in range(len(names))]
        return [
            Part(*name, *figures[index], checks=[each[index] for each in found])  # type: ignore[misc]
            for index, name in enumerate(names)
        ]

    def _shifts(self) -> Iterator[Shift]:
        rows, ranked = self._rows, self._ranks[:, 0] >= 0
        for name, (cases, decisive) in sorted(self._stream.rankings.items()):
            own = ranked & (rows["scanner"] == self._stream.scanners[name])
            for named in (True, False):
                drawn = self._draw(own & (rows["named"] == named))
                drawn = drawn[np.lexsort((drawn, rows["time"][drawn]))]
                if len(drawn):
                    after = first_alarm(self._ranks[drawn], cases)
                    alarm = str(self._dates(rows["time"][drawn[after - 1]])) if after else None
                    yield Shift(name, named, decisive and named, len(drawn), alarm, after)

    @staticmethod
    def _dates(milliseconds: ArrayLike, unit: str = "D") -> NDArray[Any]:
        return np.asarray(milliseconds).astype("datetime64[ms]").astype(f"datetime64[{unit}]")
