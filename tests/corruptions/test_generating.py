"""What holds for every corruption."""

from concurrent.futures import ThreadPoolExecutor

import chex
import numpy as np
import pytest
from scipy import ndimage

from jaxrobust.corruptions import NAMES, SEVERITIES, benchmark_for, corrupt
from jaxrobust.errors import InputError

DETERMINISTIC = {"defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"}


def scenes(count, height, width, channels=3):
    """Images with detail at several scales, as photographs have."""
    noise = np.random.default_rng(0).standard_normal((count, height, width, channels))
    detail = sum(sigma * ndimage.gaussian_filter(noise, sigma, axes=(1, 2)) for sigma in (1, 2, 4, 8))
    return (0.4 + 0.15 * detail).clip(0, 1).astype(np.float32)


def seeds(count, stream=0):
    return np.array([[stream, index] for index in range(count)], np.uint32)


def test_names_are_the_published_files_in_order():
    published = (
        "gaussian_noise shot_noise impulse_noise defocus_blur glass_blur motion_blur zoom_blur snow frost fog "
        "brightness contrast elastic_transform pixelate jpeg_compression"
    )
    assert " ".join(NAMES) == published


def test_the_shorter_side_picks_the_constants():
    assert benchmark_for(28, 28) == benchmark_for(32, 500) == "CIFAR-10-C"
    assert benchmark_for(64, 64) == benchmark_for(96, 96) == "Tiny-ImageNet-C"
    assert benchmark_for(224, 224) == benchmark_for(500, 375) == "ImageNet-C"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.filterwarnings("error")
def test_any_shape_gives_8_bit_images_of_that_shape(name):
    for shape in [(1, 1, 3), (1, 7, 1), (5, 2, 3), (28, 28, 1), (33, 19, 3), (49, 67, 1), (131, 128, 1)]:
        images = scenes(1, *shape)
        for severity in SEVERITIES:
            corrupted = corrupt(images, name, severity, seeds(1))
            chex.assert_equal_shape([corrupted, images])
            assert corrupted.dtype == np.float32
            np.testing.assert_array_equal(corrupted, np.rint(corrupted.clip(0, 1) * 255) / np.float32(255))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.filterwarnings("error")
def test_black_stays_no_brighter_than_white(name):
    black, white = (corrupt(np.full((1, 16, 16, 3), level), name, 5, seeds(1)) for level in (0.0, 1.0))
    assert (black <= white).all() and black.mean() < white.mean()


@pytest.mark.parametrize("name", NAMES)
def test_an_image_depends_on_its_own_seed_and_on_no_batch_or_thread(name):
    images, rows = scenes(4, 20, 24), seeds(4)
    images.flags.writeable = False
    together = corrupt(images, name, 3, rows)
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda index: corrupt(images[[index]], name, 3, rows[[index]]), range(4)))
    chex.assert_trees_all_equal(together, np.concatenate(alone))
    reseeded = corrupt(images, name, 3, seeds(4, stream=1))
    assert np.array_equal(together, reseeded) == (name in DETERMINISTIC)


# The published warps trade a large affine map for a local one, so pixel distance does not rank them.
@pytest.mark.parametrize("name", [name for name in NAMES if name != "elastic_transform"])
@pytest.mark.parametrize(("count", "side"), [(8, 32), (2, 64), (1, 128)])
def test_distortion_grows_with_severity(name, count, side):
    images = scenes(count, side, side)
    change = [np.square(corrupt(images, name, severity, seeds(count)) - images).mean() for severity in SEVERITIES]
    assert 0 < change[0] < change[4]
    # These three change several constants at once, and not all in one direction.
    if name not in ("glass_blur", "snow", "frost"):
        # CIFAR-10-C's motion blur has the same sigma at severities 3 and 4.
        assert (np.diff(change) >= 0 if name == "motion_blur" else np.diff(change) > 0).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "rain"}, "gaussian_noise, .*, jpeg_compression"),
        ({"severity": 0}, "1, 2, 3, 4, 5"),
        ({"severity": 6}, "1, 2, 3, 4, 5"),
        ({"severity": 2.0}, "1, 2, 3, 4, 5"),
        ({"seeds": seeds(3)}, "one row for each image"),
        ({"seeds": np.arange(2)}, "one row for each image"),
        ({"seeds": np.ones((2, 2))}, "unsigned integers"),
        ({"seeds": -np.ones((2, 2), int)}, "unsigned integers"),
        ({"images": np.zeros((2, 8, 8, 4))}, "4 channels"),
        ({"images": np.full((2, 8, 8, 3), 200.0)}, "not from 0 to 1"),
    ],
)
def test_bad_input_is_refused_with_the_remedy(change, message):
    arguments = {"images": np.zeros((2, 8, 8, 3)), "name": "fog", "severity": 1, "seeds": seeds(2)}
    with pytest.raises(InputError, match=message):
        corrupt(**arguments | change)
