"""The figures that only a 3D segmentation has: its structures' outlines and volumes."""

import numpy as np

from dropweights.evaluation.intervals import ratio, share
from dropweights.evaluation.overview import Columns
from dropweights.evaluation.segmentation.results import Structure
from dropweights.evaluation.segmentation.scoring import ScoredMasks
from dropweights.evaluation.segmentation.surfaces import TOLERANCES_MM
from dropweights.uncertainty.measures import Floats


def structures(scored: ScoredMasks) -> dict[str, Structure]:
    """Each foreground class, over accepted and referred scans alike. A 2D release has none."""
    found, groups = {}, scored.groups
    for name, (true, value, low, high, hd95, *surface_dice) in _by_class(scored).items():
        holds, covered = true > 0, scored.outcomes[0].covered.get(name)
        means = [ratio(np.where(holds, it, 0), holds * 1.0, groups) for it in surface_dice]
        measured = hd95[np.isfinite(hd95)]
        found[name] = Structure(
            hd95_mm=_mean(measured),
            worst_hd95_mm=float(measured.max()) if measured.size else np.nan,
            unmatched=int((holds != (value > 0)).sum()),
            surface_dice=dict(zip(TOLERANCES_MM, means, strict=True)),
            true_ml=_mean(true[holds]),
            bias_ml=_mean(value - true),
            volume_error=_mean(np.abs(value - true)[holds] / true[holds]),
            covered=None if covered is None else share(covered, groups),
            half_width=_mean((high - low)[holds] / 2 / true[holds]),
        )
    return found


def structure_columns(scored: ScoredMasks) -> Columns:
    """Each scan's volumes and surface distances."""
    keys = ["true_ml", "ml", "low_ml", "high_ml", "hd95_mm"]
    keys += [f"surface_dice_{tolerance}mm" for tolerance in TOLERANCES_MM]
    return {
        f"{key}_{name}": values.tolist()
        for name, figures in _by_class(scored).items()
        for key, values in zip(keys, figures, strict=True)
    }


def _by_class(scored: ScoredMasks) -> dict[str, Floats]:
    """[figures, images]: the true volume, the mask's with its interval, and the surfaces'."""
    arrays, volumes = scored.observed.arrays, scored.decisions.assessment.volumes
    if volumes is None:
        return {}
    figures = np.dstack([arrays["true_ml"], volumes, arrays["surfaces"]]).transpose(1, 2, 0)
    return dict(zip(scored.manifest.capped_classes, figures, strict=True))


def _mean(values: Floats) -> float:
    return float(values.mean()) if values.size else np.nan
