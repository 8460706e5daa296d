import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter

from dropweights.tasks.tiling import blend


def assemble(pixels, size, overlap, compute):
    bands = list(blend(pixels, (len(pixels), size, size), overlap, compute))
    assert [rows.start for rows, _ in bands] == [0, *(rows.stop for rows, _ in bands[:-1])]
    return np.concatenate([planes for _, planes in bands], axis=1)


@given(st.integers(1, 150), st.integers(1, 150), st.integers(0, 16))
def test_every_pixel_comes_back_in_its_place(height, width, overlap):
    pixels = np.random.default_rng(0).integers(0, 256, (2, height, width), np.uint8)

    def same(tile):
        assert tile.shape == (2, 32, 32)
        return tile.astype(np.float32)

    np.testing.assert_allclose(assemble(pixels, 32, overlap, same), pixels, atol=1e-3)


def test_what_goes_wrong_at_a_tiles_edge_leaves_no_seam():
    def blur(values):
        return uniform_filter(values.astype(np.float32), (1, 7, 7), mode="constant")

    pixels = np.full((1, 300, 333), 200, np.uint8)
    assert np.abs(assemble(pixels, 96, 32, blur) - blur(pixels)).max() < 0.2
    assert np.abs(assemble(pixels, 96, 0, blur) - blur(pixels)).max() > 20
