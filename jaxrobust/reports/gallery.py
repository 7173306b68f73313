"""Lays out the pictures that `pictures.save` left in a run's folder. Captions are HTML, so they wrap and stay text."""

import io
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxrobust.errors import InputError
from jaxrobust.reports import markup, pictures
from jaxrobust.reports.finished import Finished

_CODIP = (
    "Each image is transformed toward each class that was tried, and the number is the l2 distance that it moved. "
    "The nearest class, outlined, is the prediction."
)
_GRADIENTS = (
    "The gradient of the loss with respect to the image, with static and with adapted batch norm. "
    "Each is clipped at three of its standard deviations."
)


def sections(run: Finished, class_names: Sequence[str] = ()) -> Iterator[str]:
    """HTML for the run's pictures, if it has any. Without `class_names`, classes go by their indices."""
    arrays = run.arrays(pictures.FILE)
    if arrays and class_names and len(class_names) != arrays["classes"]:
        raise InputError(
            f"The model of {run.name} has {arrays['classes']} classes, and {len(class_names)} names were given. "
            "Give one name for each class, in the order of its outputs."
        )

    def name(index: int) -> str:
        return class_names[index] if class_names else f"class {index}"

    if "codip_images" in arrays:
        yield markup.text("h3", f"What {arrays['codip_defense']} sees") + markup.text("p", _CODIP, "note")
        for row in range(len(arrays["codip_images"])):
            yield markup.element("div", _transformations(arrays, row, name), "tiles")
    if "gradient_images" in arrays:
        yield markup.text("h3", "Loss gradients under noise") + markup.text("p", _GRADIENTS, "note")
        for row in range(len(arrays["gradient_labels"])):
            yield markup.element("div", _gradients(arrays, row, name), "tiles")


def _transformations(arrays: dict[str, np.ndarray], row: int, name: Callable[[int], str]) -> Iterator[str]:
    yield _tile(arrays["codip_originals"][row], f"input\n{name(arrays['codip_labels'][row])}")
    for target, image in zip(arrays["codip_targets"][row], arrays["codip_images"][row], strict=True):
        style = "chosen" if target == arrays["codip_predictions"][row] else ""
        yield _tile(image, f"{name(target)}\n{arrays['codip_distances'][row, target]:.2f}", style)


def _gradients(arrays: dict[str, np.ndarray], row: int, name: Callable[[int], str]) -> Iterator[str]:
    for level, sigma in enumerate(arrays["gradient_sigmas"]):
        yield _tile(arrays["gradient_images"][level, row], f"{name(arrays['gradient_labels'][row])}\nsigma {sigma:g}")
        for kind in ("static", "adapted"):
            gradient = arrays[f"gradient_{kind}"][level, row].astype(np.float64)
            yield _tile(0.5 + (gradient - gradient.mean()) / (6 * gradient.std() or 1), f"{kind}\nsigma {sigma:g}")


def _tile(image: np.ndarray, caption: str, style: str = "") -> str:
    from PIL import Image

    image = image if image.shape[-1] == 3 else image.mean(-1)
    buffer = io.BytesIO()
    Image.fromarray(np.round(255 * np.nan_to_num(image).clip(0, 1)).astype(np.uint8)).save(buffer, "png")
    return markup.figure(buffer.getvalue(), caption, caption, style)
