import numpy as np
import pytest

from dropweights.calibration.series_rows import are_series
from dropweights.datasets.examples import Example
from dropweights.errors import InputError
from tests.imaging.encodings import dicom, picture
from tests.policy.synthetic import policy


@pytest.mark.parametrize("frames", [(0, None), (None, 0)])
def test_a_file_that_is_listed_both_whole_and_by_frame_is_refused(tmp_path, frames):
    (file := tmp_path / "cine.dcm").write_bytes(dicom(np.stack([picture()] * 2)))
    examples = [Example(file, "normal", "one", None, frame=it) for it in frames]
    with pytest.raises(InputError, match="list them in separate manifests"):
        are_series(examples, policy().manifest)
