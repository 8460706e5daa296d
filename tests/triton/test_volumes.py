import numpy as np
import pytest

from dropweights import Client
from tests.serving import serving


def test_triton_gives_the_embedded_mask_and_volumes(
    triton, organs, organs_repository, volume_segmenter
):
    file = organs / "images/130.nii.gz"
    triton.start(organs_repository)
    flags = ("--repository", organs_repository, "--triton", triton.address)
    with serving(*flags) as server, Client(server.address) as client:
        before = triton.counts("organs")[0]
        found = client.predict("organs", file)
        assert triton.counts("organs")[0] > before
    expected = volume_segmenter.predict(file)
    assert (found.segmentation.mask != expected.segmentation.mask).sum() <= 1
    np.testing.assert_allclose(found.segmentation.affine, expected.segmentation.affine)
    assert found.volumes_ml["dim"].high == pytest.approx(expected.volumes_ml["dim"].high, rel=0.01)
    assert found.certificate == expected.certificate
