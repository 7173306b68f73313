import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(0, 256, (20, 8, 8, 3), np.uint8)


@pytest.fixture
def labels():
    return np.random.default_rng(1).integers(0, 10, 20)


@pytest.fixture
def as_bytes():
    """Reads a whole data set back as uint8."""
    return lambda data: np.rint(data.read(np.arange(len(data))) * 255).astype(np.uint8)


@pytest.fixture
def write_photos(pixels):
    """Saves `pixels[i]` under the i-th name, as PNG whatever the name says."""

    def write(folder, names):
        for name, image in zip(names, pixels, strict=False):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / name, "PNG")
        return folder

    return write
