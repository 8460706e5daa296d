"""Pictures of a segmentation's best and worst cases."""

from io import BytesIO
from pathlib import Path

from dropweights.datasets.label_maps import read_mask
from dropweights.errors import ImageTooLargeError
from dropweights.evaluation.segmentation.analysis import extremes
from dropweights.evaluation.segmentation.results import Case
from dropweights.evaluation.segmentation.scoring import ScoredMasks
from dropweights.imaging.decoding import decode
from dropweights.imaging.series.reading import read_volume
from dropweights.imaging.series.search import one_series
from dropweights.predictor import Predictor
from dropweights.segmentation.panel import draw_panel
from dropweights.segmentation.planes import draw_planes


def case_panels(
    predictor: Predictor, scored: ScoredMasks, root: Path, images: bool = False
) -> dict[Case, bytes]:
    """A PNG of each best and worst case, which is segmented again so that no map need be kept.

    Without `images`, they show masks and maps but none of the source's pixels.
    """
    manifest = predictor.manifest
    best, worst = extremes(scored, root)

    def draw(row: int) -> bytes:
        example = scored.examples[row]
        try:
            found = predictor.predict(example.source, maps=("aleatoric", "epistemic")).segmentation
        except ImageTooLargeError:  # The mask alone fits the limit, since it was scored.
            found = predictor.predict(example.source).segmentation
        assert found
        truth = read_mask(example, found.mask.shape, len(manifest.classes))
        if found.affine is None:
            image = decode(example.source).image if images else None
            panel = draw_panel(found, image, truth, side=200, columns=6)
        else:
            scan = read_volume(one_series(example.path)) if images else None
            panel = draw_planes(found, scan, truth)
        panel.save(png := BytesIO(), "PNG")
        return png.getvalue()

    return {case: draw(row) for row, case in (best | worst).items()}
