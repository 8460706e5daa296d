"""A site's own labelled images in, the next version of a release out. It needs no PyTorch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dropweights.backends.embedded import EmbeddedBackend
from dropweights.calibration.certification import calibrate, check_target, keep_certified
from dropweights.calibration.collection import observe
from dropweights.calibration.site_data import admit, check_enough, request
from dropweights.datasets.examples import Example
from dropweights.release.binding import bind
from dropweights.release.manifest import Target
from dropweights.release.masks import draw_masks
from dropweights.release.store import EXPLICIT_GRAPH, Release, Seen
from dropweights.release.writer import write_release

_INHERITED = (
    "What follows was written for the model as it was trained. It is about the training data and "
    "that version's figures, not the certificate above.\n\n"
)


def recalibrate(
    release: Release,
    examples: Sequence[Example],
    repository: Path,
    *,
    calibration_set: str,
    target: Target,
    passes: int | None = None,
    independent: bool = False,
    allow_uncertified: bool = True,
) -> Release:
    """Keep the weights and the novelty check; refit the temperature and the threshold.

    `independent` states that each image without a group comes from a different patient.
    Without `allow_uncertified`, a version that refers everything may not outrank a certified one.
    """
    old = release.manifest
    check_target(target, old.classes, old.task)
    passes, notes = passes or old.passes, old.notes
    if notes and not notes.startswith(_INHERITED):
        notes = _INHERITED + notes
    draft = old.model_copy(
        update={
            "version": old.version + 1,
            "passes": passes,
            "certificate": request(examples, target, calibration_set, independent, "--independent"),
            "held_out": (),
            "notes": notes,
        }
    )
    check_enough(examples, draft)

    same = passes == old.passes
    masks = release.masks() if same else draw_masks(old.masked_layers, passes, old.mask_seed)
    graphs = bind(release.read(EXPLICIT_GRAPH), masks)
    backend = EmbeddedBackend(graphs.bound)
    observed = observe(backend.run, old, examples).whole()

    trained, novelty = release.seen().trained, release.novelty()
    merged, tunes = admit(examples, observed["hashes"], trained, draft)
    observed = replace(observed, examples=merged)
    tuning, certifying = (observed.take(np.flatnonzero(rows)) for rows in (tunes, ~tunes))
    manifest = calibrate(draft, novelty, tuning, certifying)
    if not allow_uncertified:
        keep_certified(
            manifest,
            repository,
            "evaluate it on these images, and pass --allow-uncertified if it should stop accepting",
        )
    seen = Seen(trained, np.unique(observed["hashes"]))
    return write_release(repository, manifest, graphs, backend, novelty, seen)
