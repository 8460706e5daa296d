"""From a settled series' files to result objects in its outbox."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from math import prod
from pathlib import Path
from typing import cast

from dropweights.dicom_results.identity import Reference
from dropweights.dicom_results.objects import result_objects
from dropweights.dicom_results.sources import alone
from dropweights.errors import DropweightsError, ImageError, InputError, ReleaseError
from dropweights.gateway.disk import sync_folder, write_whole
from dropweights.gateway.metrics import GatewayMetrics
from dropweights.gateway.models import Model, Served
from dropweights.gateway.settings import GatewaySettings
from dropweights.gateway.spool import Record, Spool
from dropweights.imaging.dicom.attributes import Attributes, read_facts
from dropweights.imaging.dicom.parsing import SAFE_REACH, read_header
from dropweights.imaging.eligibility import Eligibility
from dropweights.imaging.header import Header
from dropweights.imaging.quiet import quiet
from dropweights.imaging.series.search import find_series
from dropweights.imaging.series.stack import Series
from dropweights.limits import Limits
from dropweights.prediction import MapName

_BYTES_PER_VOXEL = 5
"""Of an answer with a mask and one map."""

_log = logging.getLogger(__name__)


class Answering:
    def __init__(
        self, settings: GatewaySettings, spool: Spool, model: Model, metrics: GatewayMetrics
    ) -> None:
        self._settings, self._spool, self._model, self._metrics = settings, spool, model, metrics

    def served(self) -> Served:
        served = self._model.served()
        if served.demonstration and not self._settings.allow_demonstration:
            raise ReleaseError(
                f"{served.name} v{served.version} is a demonstration, whose results must not reach "
                "a clinical archive; give --allow-demonstration to send them to a test system"
            )
        return served

    def answer(self, key: str, files: list[Path], stamp: str) -> None:
        """Commit a result for each eligible stack that has none. A fault in one spares the rest."""
        record, names = self._spool.record(key), frozenset(path.stem for path in files)
        if record.issued and record.images - names:
            if names - record.images:
                raise ImageError(
                    "new images came after the earlier ones were deleted; "
                    "send the whole series again"
                )
            self._note(key, "repeated")
            self._spool.save(key, _changed(record, stamp=stamp))
            return
        served = self.served()
        reports = {
            Reference.of_report(served.release, it): it for it in self._eligible(key, files, served)
        }
        replaced = [it for it in record.reports if it not in reports]
        made: dict[Reference, list[str]] = {}
        fault: DropweightsError | None = None
        for report, stack in reports.items():
            if report.instance in record.issued:
                self._note(key, "repeated")
                continue
            try:
                made[report] = self._make(key, served, stack, report, replaced)
            except (ImageError, InputError) as error:
                fault = error
        record = _changed(
            record,
            stamp=record.stamp if fault else stamp,
            images=names,
            reports=(*record.reports, *made) if fault or not reports else tuple(reports),
            issued=record.issued | {it.instance for it in made},
            outbox=(*record.outbox, *chain(*made.values())),
        )
        self._spool.save(key, record)
        if fault:
            raise fault

    def _eligible(self, key: str, files: list[Path], served: Served) -> Iterator[Series]:
        found = find_series([files[0].parent], limits := self._settings.limits)
        stacks = [part for stack in found.series for part in _cases(stack)]
        rules = [_failed_rule(served, it) for it in stacks]
        headers = (_header_of(cast(Path, file), limits) for file, _ in found.failed)
        unread = list(map(_rules(served).failed_rule, headers))
        # An eligible stack that lacks one of these files would be answered wrongly.
        if found.failed and not all(rules or unread):
            error = found.failed[0][1]
            raise type(error)(f"{len(found.failed)} of {len(files)} files cannot be read: {error}")
        if not stacks:
            self._note(key, "left_out", rule=unread[0] if unread else "not_an_image")
        for stack, rule in zip(stacks, rules, strict=True):
            if rule:
                self._note(key, "left_out", rule=rule)
            else:
                yield stack

    def _make(
        self, key: str, served: Served, stack: Series, report: Reference, replaced: list[Reference]
    ) -> list[str]:
        """Write the objects, and return their files' names. Only the record commits them."""
        limits = self._settings.limits
        fits = _BYTES_PER_VOXEL * prod(stack.shape) <= limits.max_answer_bytes
        maps: list[MapName] = ["epistemic"] if served.task == "segmentation" and fits else []
        answer = self._model.predict(served, stack, maps, report.instance)
        if answer.release != served.release:
            raise ReleaseError("the server changed its release while it answered")
        outbox, names = self._spool.folder(key) / "outbox", []
        outbox.mkdir(exist_ok=True)
        sync_folder(outbox.parent)
        for made in result_objects(answer, stack, served.class_codes, replaced, limits):
            names.append(f"{made.uid}.dcm")
            write_whole(outbox / names[-1], made.content)
        self._note(key, answer.decision, images=len(stack.slices), reasons=answer.reasons)
        return names

    def _note(self, key: str, outcome: str, **details: object) -> None:
        self._metrics.series[outcome].inc()
        _log.info("a series has settled", extra={"series": key, "outcome": outcome, **details})


def _changed(record: Record, **values: object) -> Record:
    return record.model_copy(update={**values, "finished": None})


def _rules(served: Served) -> Eligibility:
    """A format 1 release has no rule but the modality, and a PACS sends localisers unasked."""
    rules = served.eligibility
    bare = rules == Eligibility.only_modalities(rules.modalities)
    return Eligibility(modalities=rules.modalities) if bare else rules


def _failed_rule(served: Served, stack: Series) -> str | None:
    flat = served.reads_volumes and (len(stack.slices) == 1 or stack.fault == "no_geometry")
    return _rules(served).failed_rule(stack.header) or ("not_a_volume" if flat else None)


def _header_of(file: Path, limits: Limits) -> Header | None:
    """Of a file whose pixels cannot be read, such as a video. It may show that none are needed."""
    with suppress(Exception), quiet(), file.open("rb") as stream:
        if parsed := read_header(stream, limits, SAFE_REACH):
            return read_facts(Attributes(parsed.dataset, 0), parsed.dataset.file_meta)
    return None


def _cases(stack: Series) -> list[Series]:
    """Files without positions, such as the two views of a chest film, are answered one by one."""
    if stack.fault != "no_geometry" or any(it.frame is not None for it in stack.slices):
        return [stack]
    return [alone(stack, it) for it in stack.slices]
