"""Decoding, resizing and cropping, with the same pixels as torchvision gives for PIL images."""

import io
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from jaxrobust.data.preprocessing import Preprocessing
from jaxrobust.errors import InputError

# Scaling the short side of a sliver up would take gigabytes.
MAX_ASPECT = 200
_THREADS = min(16, os.cpu_count() or 1)
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_T = TypeVar("_T")


def decode(encoded: bytes, *, rough: bool = False) -> Image.Image:
    """An upright RGB image. `rough` reads a whole JPEG at an eighth of its size: enough to find damage."""
    try:
        image = Image.open(io.BytesIO(encoded))
        if rough:
            image.draft(None, (8, 8))
        ImageOps.exif_transpose(image, in_place=True)
    except UnidentifiedImageError as error:
        raise InputError("This is not an image that Pillow reads. Save it as PNG or JPEG, or remove it.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"The image is too large. Scale it down. ({error})") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"The image is damaged ({error}). Replace or remove it.") from error
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise InputError(f"One side is over {MAX_ASPECT} times the other. Crop the image, or remove it.")
    return _as_rgb(image)


def _as_rgb(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips deep greys at 255, which leaves a white picture.
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise InputError("The image has 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits.")
    elif image.mode == "P":
        image = image.convert("RGBA")  # Going straight to RGB warns if the palette has transparency.
    return image.convert("RGB")


def resize_and_crop(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """uint8 (size, size, channels), as `Resize` and then `CenterCrop` give it, black padding included."""
    size, short = preprocessing.size, preprocessing.resize
    if preprocessing.interpolation not in _FILTERS:
        raise InputError(f"Unknown interpolation {preprocessing.interpolation!r}. Use {' or '.join(_FILTERS)}.")
    if short is not None:
        width, height = (short if preprocessing.squash else short * side // min(image.size) for side in image.size)
        image = image.resize((width, height), _FILTERS[preprocessing.interpolation])
    left, top = (round((side - size) / 2) if side >= size else -((size - side) // 2) for side in image.size)
    return np.atleast_3d(np.asarray(image.crop((left, top, left + size, top + size))))


def resize_array(pixels: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """The same for uint8 (height, width, 1 or 3)."""
    return resize_and_crop(Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels), preprocessing)


def in_threads(function: Callable[[int], _T], items: np.ndarray) -> list[_T]:
    """An ordered map. Pillow releases the interpreter lock while it decodes and resizes."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(function, items.tolist()))
