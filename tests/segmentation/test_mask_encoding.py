from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from dropweights.prediction import Segmentation
from dropweights.v1.mask_encoding import from_message, to_message


@pytest.mark.filterwarnings("error")
def test_a_value_that_is_not_a_number_arrives_as_one():
    values = np.float32([[0, 0.25, 1], [np.nan, np.inf, -np.inf]])
    maps = {"epistemic": values, "probability": np.array([values, 1 - values])}
    message = to_message(Segmentation(np.zeros((2, 3), np.uint8), maps, np.nan), classes=2)
    for name, found in from_message(message).maps.items():
        expected = np.where(np.isfinite(maps[name]), maps[name], np.nan)
        np.testing.assert_allclose(found, expected, atol=1e-5)
    stored = np.array(Image.open(BytesIO(message.maps[0].planes[0])))
    assert (stored[1] * message.maps[0].scale > 1).all()
