"""How the audit log, metrics and traces follow an engine, which knows nothing else of them."""

from collections.abc import Sequence

from dropweights.engine.jobs import Call, Job
from dropweights.prediction import Prediction

UNKNOWN_MODEL = "(unknown)"

Answered = Sequence[tuple[Job, Prediction]]


class Observer:
    """Subclass it, and override what you need. Observers are called in the order given.

    If `decoded`, `review` or `record` raises, the caller gets that error in place of the answer.
    """

    def decoded(self, job: Job) -> None:
        """On a worker thread, while the job still has both its image and its input."""

    def review(self, job: Job, prediction: Prediction) -> Prediction:
        """On a worker thread: the prediction to give, which may be a referral in its place."""
        return prediction

    def record(self, answered: Answered) -> None:
        """On a worker thread, with a batch's final predictions, before any of them is sent."""

    def timed(self, jobs: Sequence[Job], began: float, running: float) -> None:
        """A batch that `began` at this monotonic time spent `running` seconds in the backend."""

    def finished(self, call: Call, model: str, status: str, seconds: float) -> None:
        """On the event loop, once for each request, answered or not. It must not block."""

    def problem(self) -> str | None:
        """Why no answer can be given just now, if that is so. It must not block."""
        return None

    def recheck(self) -> None:
        """On a thread, again and again while there is a problem: find out whether it has passed."""
