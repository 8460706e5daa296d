"""What happens to a series on each of its turns: it is answered, delivered, and later deleted."""

import logging
from pathlib import Path
from threading import Lock
from time import monotonic, time

from pydicom import dcmread

from dropweights import errors
from dropweights.dicom_results.wording import DEMONSTRATION_MARK
from dropweights.errors import DropweightsError, UnavailableError
from dropweights.gateway.answering import Answering
from dropweights.gateway.destinations import RefusedError, connect
from dropweights.gateway.metrics import GatewayMetrics
from dropweights.gateway.schedule import Schedule
from dropweights.gateway.settings import GatewaySettings
from dropweights.gateway.spool import Spool
from dropweights.imaging.faults import explain

MAX_INTERRUPTIONS = 10
"""A series during which the process died so many times in a row is taken to be the cause."""

_PASSING = (
    *(UnavailableError, errors.OverloadedError, errors.DeadlineError, errors.CredentialsError),
    *(errors.UnknownModelError, errors.ReleaseError, OSError),
)
"""Faults that are not the series' own. It waits for as long as they last."""

_log = logging.getLogger(__name__)


class Pipeline:
    """Every step can be repeated, so a crash between any two of them loses nothing."""

    def __init__(
        self,
        settings: GatewaySettings,
        spool: Spool,
        schedule: Schedule,
        answering: Answering,
        metrics: GatewayMetrics,
    ) -> None:
        self._settings, self._spool, self._schedule = settings, spool, schedule
        self._answering, self._metrics = answering, metrics
        self._silent_until = 0.0
        self._failed: set[str] = set()
        self._said: dict[str, float] = {}
        self._failing = Lock()

    def work(self) -> None:
        """Take turns until the schedule closes. Several threads may do so."""
        while key := self._schedule.take():
            try:
                rest = self._turn(key)
            except Exception as error:
                self._say_why_work_waits(_described(error))
                self._schedule.postpone(key)
            else:
                self._schedule.done(key, rest)

    def notice_retries(self) -> None:
        """Take up the series whose failure an operator has cleared."""
        with self._failing:
            before, self._failed = self._failed, self._spool.listed("failed")
            for key in before - self._failed:
                self._schedule.arrived(key, 0, unless_waiting=True)
            self._metrics.failed.set(len(self._failed))

    def _turn(self, key: str) -> float | None:
        """Return the seconds until the series' images are due for deletion, if they are."""
        files, stamp = self._spool.images(key)
        if not files:
            self._spool.delete(key, stamp)
            self._set_failure(key, "")
            return None
        faults: list[Exception] = []
        try:
            if self._spool.record(key).stamp != stamp:
                if self._spool.interruptions(key) >= MAX_INTERRUPTIONS:
                    raise DropweightsError(
                        f"the gateway died {MAX_INTERRUPTIONS} times while it worked on this "
                        "series; it may need more memory"
                    )
                with self._spool.working_on(key):
                    self._answering.answer(key, files, stamp)
        except Exception as error:
            faults.append(error)
        faults += self._deliver(key)
        if passing := [it for it in faults if isinstance(it, _PASSING)]:
            raise passing[0]
        self._set_failure(key, "; ".join(dict.fromkeys(map(_described, faults))))
        return None if faults else self._expire(key, stamp)

    def _deliver(self, key: str) -> list[RefusedError]:
        """Send the outbox. A file leaves it once it is confirmed, and a refused one stays."""
        outbox, refusals = self._spool.folder(key) / "outbox", []
        unsent = [outbox / it for it in self._spool.record(key).outbox if (outbox / it).exists()]
        if not unsent:
            return []
        began = monotonic()
        if began < self._silent_until:
            raise UnavailableError("the destination timed out a moment ago")
        try:
            with connect(self._settings) as send:
                for path in unsent:
                    try:
                        self._check_allowed(path)
                        send(path)
                    except RefusedError as refusal:
                        refusals.append(refusal)
                        self._metrics.deliveries["refused"].inc()
                    else:
                        path.unlink()
                        self._metrics.deliveries["delivered"].inc()
        except Exception:
            self._metrics.deliveries["postponed"].inc()
            # Waiting on a silent destination must leave the workers time to answer other series.
            if (spent := monotonic() - began) > 5:
                self._silent_until = monotonic() + spent
            raise
        if not refusals:
            _log.info("delivered its results", extra={"series": key, "objects": len(unsent)})
        return refusals

    def _check_allowed(self, result: Path) -> None:
        """A trial may have left results in the spool, before the gateway was given a real PACS."""
        if not self._settings.allow_demonstration:
            made = dcmread(result, stop_before_pixels=True, specific_tags=["SeriesDescription"])
            if made.SeriesDescription.startswith(DEMONSTRATION_MARK):
                raise RefusedError(
                    "its unsent results are those of a demonstration release; "
                    "discard the series, or give --allow-demonstration"
                )

    def _expire(self, key: str, stamp: str) -> float | None:
        record = self._spool.record(key)
        if (finished := record.finished) is None:
            finished = time()
            self._spool.save(key, record.model_copy(update={"outbox": (), "finished": finished}))
        if (left := finished + 3600 * self._settings.keep_hours - time()) > 0:
            return left
        if self._spool.delete(key, stamp):
            _log.info("deleted its images", extra={"series": key})
        return None

    def _set_failure(self, key: str, why: str) -> None:
        with self._failing:
            if why:
                self._spool.fail(key, why)
                self._failed.add(key)
                self._metrics.series["failed"].inc()
                _log.error("a series has failed, and is kept: %s", why, extra={"series": key})
            else:
                self._spool.clear_failure(key)
                self._failed.discard(key)

    def _say_why_work_waits(self, why: str) -> None:
        """Once a minute for each cause, however many series it holds up."""
        self._said = {it: at for it, at in self._said.copy().items() if monotonic() - at < 60}
        if why not in self._said:
            self._said[why] = monotonic()
            _log.warning("work is postponed: %s", why)


def _described(error: Exception) -> str:
    """A library's own message may quote a header."""
    if isinstance(error, OSError):
        return error.strerror or type(error).__name__
    return str(explain(error, None))
