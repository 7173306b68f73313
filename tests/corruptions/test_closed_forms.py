"""Each corruption against a known answer, or a slow and obvious way to get it."""

import colorsys
import math

import chex
import numpy as np
import pytest
from scipy import ndimage

from jaxrobust.corruptions import blur, corrupt, digital, textures, weather

LEVEL = 1 / 255


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def corrupt_one(image, name, severity):
    return corrupt(image[None], name, severity, [[0]])[0]


def random_image(rng, height, width):
    return rng.integers(0, 256, (height, width, 3)) / 255


def dot(side):
    image = np.zeros((side, side, 1), np.float32)
    image[side // 2, side // 2] = 1
    return image


@pytest.mark.parametrize(("side", "sigma", "photons"), [(32, 0.04, 500), (64, 0.04, 250), (224, 0.08, 60)])
def test_noise_has_the_published_deviation_for_the_size(side, sigma, photons):
    grey = np.full((side, side, 3), 0.4)
    assert corrupt_one(grey, "gaussian_noise", 1).std() == pytest.approx(sigma, rel=0.04)
    assert corrupt_one(grey, "shot_noise", 1).std() == pytest.approx(math.sqrt(0.4 / photons), rel=0.04)


def test_impulses_are_half_salt_and_half_pepper():
    values, counts = np.unique(corrupt_one(np.full((224, 224, 3), 0.4), "impulse_noise", 5), return_counts=True)
    np.testing.assert_allclose(values, [0, 0.4, 1])
    np.testing.assert_allclose(counts / counts.sum(), [0.135, 0.73, 0.135], atol=0.004)


def test_defocus_spreads_a_dot_over_a_disc():
    expected = np.pad(np.full((3, 3), 255 // 9 * LEVEL), 3)
    chex.assert_trees_all_close(corrupt_one(dot(9), "defocus_blur", 5)[..., 0], expected)


@pytest.mark.parametrize("name", ["defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "elastic_transform"])
def test_moving_pixels_leaves_every_flat_level_alone(name):
    flat = np.broadcast_to(np.arange(0, 256, 5, np.uint8)[:, None, None, None], (52, 6, 5, 1))
    chex.assert_trees_all_equal(corrupt(flat, name, 5, np.arange(52)[:, None]), flat / np.float32(255))


def test_traced_copies_equal_the_sequential_loop(rng):
    sources = (np.arange(500) + rng.integers(-2, 9, 500)).clip(0, 499)
    expected = np.arange(500)
    for index in reversed(range(500)):
        expected[index] = expected[sources[index]]
    chex.assert_trees_all_equal(blur.trace_copies(sources), expected)


def test_the_mildest_glass_copies_from_above_and_the_left():
    image = np.dstack([*np.indices((12, 9)), np.zeros((12, 9))]).astype(np.uint8)
    moves = np.rint(corrupt_one(image, "glass_blur", 1) * 255) - image
    assert set(moves[2:, 2:].ravel()) == {-1, 0}
    assert not moves[:2].any() and not moves[:, :2].any()


def test_a_smear_trails_half_a_gaussian():
    weights = np.exp(-(np.arange(5) ** 2) / 8)
    expected = np.zeros((9, 9, 1))
    expected[4, 4::-1, 0] = weights / weights.sum()
    chex.assert_trees_all_close(blur.smear(dot(9), 2, 2, 0), expected, atol=LEVEL / 2)
    chex.assert_trees_all_close(blur.smear(dot(9), 2, 2, 90), expected.swapaxes(0, 1), atol=LEVEL / 2)


def test_magnifying_is_a_bilinear_zoom_of_the_middle(rng):
    image = random_image(rng, 16, 24)
    expected = ndimage.zoom(image[4:12, 6:18], (2, 2, 1), order=1)
    chex.assert_trees_all_close(blur.magnify(image, 2), expected, atol=1e-6)


def test_snow_without_flakes_only_whitens(rng):
    snowed = weather.snow(np.full((8, 8, 3), 0.2), rng, 0, 0, 2, 0.5, 4, 2, kept=0.75)
    np.testing.assert_allclose(snowed, 0.75 * 0.2 + 0.25 * (1.5 * 0.2 + 0.5), rtol=1e-6)


@pytest.mark.parametrize(("side", "scale"), [(32, 0.2), (96, 1)])
def test_ice_has_the_colour_and_contrast_of_the_photographs(rng, side, scale):
    crops = np.array([textures.ice(rng, side, side, scale) for _ in range(40)])
    np.testing.assert_allclose(crops.mean((0, 1, 2)), [0.57, 0.65, 0.70], atol=0.05)
    assert crops.std((1, 2)).mean() == pytest.approx(0.09, abs=0.015)


def test_fog_on_a_flat_image_spans_a_known_range():
    fogged = corrupt_one(np.full((32, 32, 3), 0.6), "fog", 4)
    np.testing.assert_allclose([fogged.min(), fogged.max()], [0.6 * 0.6 / (0.6 + 1), 0.6], atol=LEVEL)


def test_brightness_raises_value_in_hsv(rng):
    image = random_image(rng, 6, 6)
    image[0, 0] = 0
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3)]
    expected = np.reshape([colorsys.hsv_to_rgb(h, s, min(v + 0.3, 1)) for h, s, v in hsv], image.shape)
    chex.assert_trees_all_close(corrupt_one(image, "brightness", 5), expected, atol=LEVEL)


def test_contrast_shrinks_each_channel_about_its_mean(rng):
    image = np.rint(random_image(rng, 8, 8) * [255, 120, 40]) / 255
    expected = (image + image.mean((0, 1))) / 2
    chex.assert_trees_all_close(corrupt_one(image, "contrast", 2), expected, atol=LEVEL)


def test_a_warp_without_jitter_moves_pixels_by_smoothed_noise(rng):
    ramps = np.dstack(np.indices((40, 50))).astype(float)
    moves = digital.elastic_transform(ramps, rng, strength=0.2, smoothness=0.05, jitter=0) - ramps
    twin = np.random.default_rng(0)
    twin.uniform(size=(3, 2))
    expected = 8 * np.dstack([ndimage.gaussian_filter(twin.uniform(-1, 1, (40, 50)), 2) for _ in range(2)])
    chex.assert_trees_all_close(moves[4:-4, 4:-4], expected[4:-4, 4:-4], atol=2e-3)


def test_the_mildest_small_warp_is_affine(rng):
    ramps = np.dstack(np.indices((32, 32))).astype(float)
    middle = digital.elastic_transform(ramps, rng, strength=0, smoothness=0, jitter=0.08)[8:24, 8:24]
    assert 0.5 < np.abs(middle - ramps[8:24, 8:24]).max() < 5
    for axis in (0, 1):
        np.testing.assert_allclose(np.diff(middle, 2, axis), 0, atol=1e-9)


def test_pixelating_by_half_averages_blocks_of_four(rng):
    image = random_image(rng, 64, 80)
    expected = image.reshape(32, 2, 40, 2, 3).mean((1, 3)).repeat(2, 0).repeat(2, 1)
    chex.assert_trees_all_close(corrupt_one(image, "pixelate", 5), expected, atol=1.01 * LEVEL)


def test_jpeg_quantises_a_flat_block_by_the_standard_table():
    # Quality 25 doubles the table's first step to 32, which is 4 levels about mid-grey.
    compressed = corrupt_one(np.full((128, 128, 1), 139, np.uint8), "jpeg_compression", 1)
    np.testing.assert_allclose(compressed, 140 * LEVEL)
