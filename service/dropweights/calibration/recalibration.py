"""A site's own labelled images in, the next version of a release out. It needs no PyTorch."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dropweights.calibration.build import Images, build_release
from dropweights.calibration.series_certificate import certify_series
from dropweights.calibration.series_rows import are_series
from dropweights.calibration.site_data import check_enough, request
from dropweights.datasets.examples import Example
from dropweights.errors import InputError
from dropweights.imaging.eligibility import Eligibility
from dropweights.release.binding import bind
from dropweights.release.manifest import Manifest, Target
from dropweights.release.masks import draw_masks
from dropweights.release.store import EXPLICIT_GRAPH, Release
from dropweights.tasks.registry import check_target
from dropweights.validation import validating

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
    eligibility: Mapping[str, object] | None = None,
    independent: bool = False,
    allow_uncertified: bool = True,
) -> Release:
    """Keep the weights and the novelty check; fit everything else in the certificate anew.

    Examples that are series certify a 2D classifier's roll-up instead, and change nothing else.
    `eligibility` replaces those of the release's rules that it names.
    `independent` states that each image without a group comes from a different patient.
    Without `allow_uncertified`, a version that refers everything may not outrank a certified one.
    """
    old = release.manifest
    passes, notes = passes or old.passes, old.notes
    check_target(old.task.kind, target, old.classes)
    asked = request(examples, target, calibration_set, independent, "--independent")
    advice = "evaluate it on these images, and pass --allow-uncertified if it should stop accepting"
    if_uncertified = None if allow_uncertified else advice
    if are_series(examples, old):
        if passes != old.passes or eligibility:
            raise InputError(
                "the slices' certificate holds only for its own passes and eligibility rules; "
                "change those in a calibration on single images, and then calibrate on series"
            )
        return certify_series(release, examples, repository, asked, if_uncertified)

    if notes and not notes.startswith(_INHERITED):
        notes = _INHERITED + notes
    # A release of format 1 checked only the modality, and gains the default rules.
    kept = (
        Eligibility(modalities=old.modalities) if release.format_version == 1 else old.eligibility
    )
    with validating("the eligibility"):
        rules = Eligibility.model_validate({**dict(kept), **(eligibility or {})})
    draft = Manifest.model_validate(
        dict(old)
        | {
            "version": old.version + 1,
            # Only a release of format 1 pools the Dice of its classes.
            "task": old.task.model_dump(exclude={"dice"}),
            "eligibility": rules,
            "passes": passes,
            "certificate": asked,
            "series": old.series if (passes, rules) == (old.passes, old.eligibility) else None,
            "held_out": (),
            "notes": notes,
        }
    )
    check_enough(examples, draft)

    same = passes == old.passes
    masks = release.masks() if same else draw_masks(old.masked_layers, passes, old.mask_seed)
    return build_release(
        draft,
        bind(release.graph(EXPLICIT_GRAPH), masks),
        Images({"undivided": examples}, earlier=release.seen()),
        repository,
        novelty=release.novelty(),
        if_uncertified=if_uncertified,
    )
