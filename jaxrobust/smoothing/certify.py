"""Prediction and certification of the smoothed classifier (Cohen et al., 2019)."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrobust.attacks import soundness
from jaxrobust.errors import InputError
from jaxrobust.inputs import as_count, as_images, as_sigma
from jaxrobust.keys import image_keys
from jaxrobust.model import Model, as_model
from jaxrobust.smoothing import bounds, sequential
from jaxrobust.smoothing.votes import count_votes

ABSTAIN = -1
_MOST_SAMPLES = 10**9


class Certificate(NamedTuple):
    """Per-image results, as NumPy arrays because radii are float64.

    Attributes:
      prediction: the smoothed classifier's class, or -1 where it abstains.
      radius: an l2 radius, rounded down, within which that class cannot change; 0 where it abstains.
      samples: the forward passes spent, with those that selected the class.
    """

    prediction: np.ndarray
    radius: np.ndarray
    samples: np.ndarray


def certify(
    model: Model | Callable[..., Any],
    images: Any,
    sigma: float,
    samples: int = 100_000,
    *,
    key: Any,
    alpha: float = 0.001,
    selection_samples: int = 100,
    radii: Sequence[float] = (),
    early_stop: bool = False,
) -> Certificate:
    """Certifies g(x) = argmax_c P(model(x + N(0, sigma^2 I)) = c). Each certificate is wrong with chance `alpha`.

    `selection_samples` pick the class, and `samples` others bound its probability p from below. The radius is
    sigma * inverse_normal_cdf(p). Products run in full float32 on every device.

    Args:
      model: one fixed classifier. To adapt batch norm, call `adapt_bn` first, on other images.
      radii: radii of interest. Settings that can never certify them are refused.
      early_stop: stop each image once all `radii` are settled. The radii returned still hold, but they are not
        the largest, so do not average them.
    """
    check_settings(sigma, samples, alpha, radii, early_stop)
    selection = as_count(selection_samples, "The number of selection samples")
    with jax.default_matmul_precision("highest"):
        count, votes = _voter(model, images, sigma, key)
        everyone = np.arange(count)
        guess = votes(0, selection, everyone).argmax(1)

        def hits(first: int, last: int, rows: np.ndarray) -> np.ndarray:
            return votes(selection + first, selection + last, rows)[np.arange(len(rows)), guess[rows]]

        if early_stop:
            lower, used = sequential.sequential_bound(hits, count, _thresholds(radii, sigma), samples, alpha)
        else:
            lower, used = bounds.lower_bound(hits(0, samples, everyone), samples, alpha), np.full(count, samples)
    prediction = np.where(lower > 0.5, guess, ABSTAIN).astype(np.int32)
    return Certificate(prediction, bounds.radius_for(lower, sigma), used + selection)


def smoothed_predict(
    model: Model | Callable[..., Any], images: Any, sigma: float, samples: int = 1000, *, key: Any, alpha: float = 0.001
) -> np.ndarray:
    """The smoothed classifier's class, or -1 where a two-sided binomial test cannot separate the top two."""
    check_settings(sigma, samples, alpha / 2)
    with jax.default_matmul_precision("highest"):
        count, votes = _voter(model, images, sigma, key)
        counts = votes(0, samples, np.arange(count))
    second, first = np.sort(counts, 1)[:, -2:].T
    return np.where(bounds.lower_bound(first, first + second, alpha / 2) >= 0.5, counts.argmax(1), ABSTAIN)


def largest_radius(sigma: float, samples: int, alpha: float, early_stop: bool = False) -> float:
    """The radius of an image whose every sample agrees."""
    level = alpha / len(sequential.looks(samples)) if early_stop else alpha
    return float(bounds.radius_for(bounds.lower_bound(samples, samples, level), sigma))


def check_settings(
    sigma: float, samples: int, alpha: float, radii: Sequence[float] = (), early_stop: bool = False
) -> None:
    """Refuses settings that make no sense, or that could never certify the largest of `radii`."""
    if as_sigma(sigma) == 0:
        raise InputError("Smoothing needs noise. Give a positive sigma, such as 0.25.")
    if as_count(samples, "The number of samples") > _MOST_SAMPLES:
        raise InputError(f"{samples:,} samples are more than the limit of {_MOST_SAMPLES:,}. Give fewer.")
    if not 0 < alpha < 0.5:
        raise InputError(f"alpha is {alpha}. It is the chance of a wrong certificate: give a small one, such as 0.001.")
    if not all(0 <= radius < math.inf for radius in radii):
        raise InputError(f"The radii are {list(radii)}. Give finite numbers, 0 or more.")
    if early_stop and not len(radii):
        raise InputError("Early stopping needs the radii to settle. Give them, such as 0.25 and 0.5.")
    wanted = max([1e-6, *radii])

    def enough(count: int) -> bool:
        return largest_radius(sigma, count, alpha, early_stop) >= wanted

    if not enough(samples):
        needed = bisect.bisect_left(range(_MOST_SAMPLES + 1), True, lo=samples, key=enough)
        remedy = f"Use at least {needed} samples" if needed <= _MOST_SAMPLES else "Use a larger sigma"
        goal = f"radius {wanted:g}" if wanted > 1e-6 else "anything"
        raise InputError(
            f"{samples} samples at sigma {sigma:g} and alpha {alpha:g} can never certify {goal}: the largest "
            f"possible radius is {largest_radius(sigma, samples, alpha, early_stop):.3g}. {remedy}."
        )


def _thresholds(radii: Sequence[float], sigma: float) -> np.ndarray:
    # The margin covers the rounding down of the radius.
    return bounds.probability_for(np.asarray(radii) + 2e-6, sigma)


def _voter(model: Any, images: Any, sigma: float, key: Any) -> tuple[int, Callable[[int, int, np.ndarray], np.ndarray]]:
    images = as_images(images)
    model, keys = as_model(model, images.shape), np.asarray(image_keys(key, len(images)))
    if model.depends_on_batch or soundness.depends_on_companions(model, images, keys):
        raise InputError(
            "This classifier's output depends on its batch, and a certificate covers one fixed function. Freeze it "
            "first: adapt_bn on calibration images, or --calibration, and any module in evaluation mode."
        )
    return len(images), lambda first, last, rows: count_votes(model, images, keys, float(sigma), first, last, rows)
