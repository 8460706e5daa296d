import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter

from dropweights.tasks.tiling import blend, resampled


def joined(bands):
    bands = list(bands)
    assert [rows.start for rows, _ in bands] == [0, *(rows.stop for rows, _ in bands[:-1])]
    return np.concatenate([planes for _, planes in bands], axis=1)


def blended(pixels, sides, overlap, function):
    def compute(tile, weights):
        assert tile.shape == (len(pixels), *sides)
        return function(tile.astype(np.float32))[:, *map(slice, weights.shape)]

    return blend(pixels, (len(pixels), *sides), overlap, compute)


@given(st.lists(st.integers(1, 70), min_size=2, max_size=3), st.integers(0, 16))
def test_every_pixel_or_voxel_comes_back_in_its_place(shape, overlap):
    pixels = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
    found = joined(blended(pixels, (8, 32, 40)[-len(shape) :], overlap, lambda tile: tile))
    np.testing.assert_allclose(found, pixels, atol=1e-3)


def test_what_goes_wrong_at_a_tiles_edge_leaves_no_seam():
    def blur(values):
        return uniform_filter(values.astype(np.float32), (1, 7, 7), mode="constant")

    pixels = np.full((1, 300, 333), 200, np.uint8)
    assert np.abs(joined(blended(pixels, (96, 96), 32, blur)) - blur(pixels)).max() < 0.2
    assert np.abs(joined(blended(pixels, (96, 96), 0, blur)) - blur(pixels)).max() > 20


def test_a_large_volume_comes_in_small_bands_that_own_their_memory():
    voxels = np.random.default_rng(0).random((1, 12, 600, 600), np.float32)
    bands = list(blended(voxels, (8, 600, 600), 2, lambda tile: tile))
    assert all(planes.size <= 2**20 and planes.base is None for _, planes in bands)
    np.testing.assert_allclose(joined(bands), voxels, atol=1e-6)


@given(st.tuples(*[st.integers(1, 30)] * 3))
def test_bands_are_resampled_as_pytorch_resamples_the_whole(shape):
    voxels = np.random.default_rng(0).random((2, 13, 9, 11), np.float32)
    bands = [(rows, voxels[:, rows]) for rows in (slice(0, 1), slice(1, 6), slice(6, 13))]
    expected = torch.nn.functional.interpolate(torch.tensor(voxels)[None], shape, mode="trilinear")
    np.testing.assert_allclose(joined(resampled(bands, 13, shape)), expected[0], atol=1e-5)
