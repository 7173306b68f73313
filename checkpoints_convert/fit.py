"""Tests a conversion against the batch-norm statistics in the file, which record the true forward pass."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from jaxrobust.classifier import Classifier
from jaxrobust.data.dataset import Dataset
from jaxrobust.defenses.adaptive_bn import adapt_bn
from jaxrobust.errors import InputError

MIN_IMAGES = 8
_MAX_IMAGES = 128
_MAX_PIXELS = 2**21
# A model trained for randomized smoothing stores the statistics of noisy images. These are the usual levels.
_TRAINING_NOISE = (0.12, 0.25, 0.5, 1.0)
_MOMENTS = ("mean", "var")


class Layer(NamedTuple):
    """The distance between stored and measured statistics, in standard deviations, and how much may pass."""

    name: str
    distance: float
    limit: float


class Fit(NamedTuple):
    """The batch norm layers in running order, measured on so many `images` under Gaussian `noise`."""

    layers: tuple[Layer, ...]
    images: int
    noise: float

    @property
    def misfits(self) -> list[Layer]:
        return [layer for layer in self.layers if not layer.distance <= layer.limit]

    @property
    def passes(self) -> bool:
        """One later layer may stray, as in timm's ResNet-50. A wrong network repeats its fault."""
        return len(self.misfits) < 2 and self.layers[0] not in self.misfits


def measure_fit(model: Classifier, data: Dataset, *, noisy: bool = False) -> Fit:
    """Compares each layer's statistics on a seeded sample of `data`, which must resemble the training set.

    With `noisy`, a failure on clean images gives way to the first level of Gaussian noise that passes. With
    fewer than `MIN_IMAGES` images no layer has a limit.
    """
    rng = np.random.default_rng(0)
    count = np.clip(_MAX_PIXELS // math.prod(data.image_shape[:2]), MIN_IMAGES, _MAX_IMAGES)
    images = data.read(np.sort(rng.permutation(len(data))[:count]))
    clean = _measure(model, images, 0.0)
    if clean.passes or not noisy:
        return clean
    noise = rng.standard_normal(images.shape, np.float32)
    fits = (_measure(model, images + sigma * noise, sigma) for sigma in _TRAINING_NOISE)
    return next((fit for fit in fits if fit.passes), clean)


def require_fit(fit: Fit) -> None:
    """Rejects a recipe that plainly does not fit. Passing proves less: nearly right constants also pass."""
    if fit.passes:
        return
    layer = fit.misfits[0]
    cause = (
        "That is the first layer, so the normalisation is wrong, or these images are unlike the training set."
        if layer is fit.layers[0]
        else "Earlier layers agree, so the network differs here: in a shortcut, padding or an activation."
    )
    raise InputError(
        f"The recipe does not fit. At {layer.name}, the file's batch-norm statistics are {layer.distance:.2f} "
        f"standard deviations from those of the images, and the limit is {layer.limit:.2f}. {cause} "
        "Choose another recipe; if you are sure of this one, convert without --data."
    )


def _measure(model: Classifier, images: np.ndarray, noise: float) -> Fit:
    # Each layer sees adapted input, so a fault shows where it arises and not in every layer after.
    with jax.default_matmul_precision("highest"):
        measured = traverse_util.flatten_dict(adapt_bn(model, images, rho=1.0).batch_stats)
    stored = traverse_util.flatten_dict(model.batch_stats)
    paths = _layer_order(model, images)
    distances = [
        _distance(*(np.asarray(stats[*path, name], float) for stats in (stored, measured) for name in _MOMENTS))
        for path in paths
    ]
    first, later = _limits(len(images), distances[0])
    layers = (Layer("/".join(path), distances[i], later if i else first) for i, path in enumerate(paths))
    return Fit(tuple(layers), len(images), noise)


def _limits(images: int, first_distance: float) -> tuple[float, float]:
    """The limits of the first layer and of later ones. docs/importing.md gives the figures behind them."""
    if images < MIN_IMAGES:
        return math.inf, math.inf
    # The first layer sees the sample's brightness and contrast, and shortcuts can carry those to later ones.
    return 0.6 + 0.8 / math.sqrt(images), max(0.45 + 0.3 / math.sqrt(images), first_distance + 0.1)


def _distance(mean: np.ndarray, var: np.ndarray, other_mean: np.ndarray, other_var: np.ndarray) -> float:
    """The 2-Wasserstein distance between two Gaussians over their mean scale. Dead channels weigh nothing."""
    std, other_std = np.sqrt(var + 1e-5), np.sqrt(other_var + 1e-5)
    return math.sqrt(np.sum((mean - other_mean) ** 2 + (std - other_std) ** 2) / np.sum(std * other_std))


def _layer_order(model: Classifier, images: np.ndarray) -> list[tuple[str, ...]]:
    paths = []

    def record(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if isinstance(context.module, nn.BatchNorm) and context.method_name == "__call__":
            paths.append(context.module.path)
        return call(*args, **kwargs)

    with nn.intercept_methods(record):
        jax.eval_shape(lambda variables: model.module.apply(variables, images, **model.kwargs), model.variables)
    return list(dict.fromkeys(paths))
