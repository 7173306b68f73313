"""The mean corruption error of Hendrycks and Dietterich."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from jaxrobust.corruptions.catalogue import NAMES, SEVERITIES
from jaxrobust.errors import InputError

# AlexNet's top-1 error on ImageNet, and on ImageNet-C averaged over the five severities.
ALEXNET_CLEAN_ERROR = 0.435
ALEXNET_ERRORS = {
    "gaussian_noise": 0.886,
    "shot_noise": 0.894,
    "impulse_noise": 0.923,
    "defocus_blur": 0.820,
    "glass_blur": 0.826,
    "motion_blur": 0.786,
    "zoom_blur": 0.798,
    "snow": 0.867,
    "frost": 0.827,
    "fog": 0.819,
    "brightness": 0.565,
    "contrast": 0.853,
    "elastic_transform": 0.646,
    "pixelate": 0.718,
    "jpeg_compression": 0.607,
}


def mce(errors: Mapping[str, float], clean_error: float) -> tuple[float, float]:
    """Returns mCE and relative mCE as ratios to AlexNet, which scores 1 on both. They hold for ImageNet only.

    mCE is the mean over corruptions of error / AlexNet's error. Relative mCE first takes each model's clean error
    from its corrupted errors.

    Args:
      errors: for each of `NAMES`, the top-1 error in [0, 1], averaged over the five severities. Other keys, such as
        the four held-out corruptions, do not count.
      clean_error: the top-1 error on clean images.
    """
    if missing := [name for name in NAMES if name not in errors]:
        raise InputError(f"mCE needs all {len(NAMES)} corruptions. Add {', '.join(missing)}.")
    for name, error in {"clean images": clean_error, **{name: errors[name] for name in NAMES}}.items():
        if not 0 <= error <= 1:
            raise InputError(f"The error on {name} is {error}. Give a share from 0 to 1, not a percentage.")
    return (
        fmean(errors[name] / ALEXNET_ERRORS[name] for name in NAMES),
        fmean((errors[name] - clean_error) / (ALEXNET_ERRORS[name] - ALEXNET_CLEAN_ERROR) for name in NAMES),
    )


def summarize(rows: Sequence[Mapping[str, Any]], classes: int) -> list[dict[str, Any]]:
    """Each defence's mean accuracy over an evaluation's corruptions; with mCE in percent, for all of ImageNet-C."""
    corrupted = [row for row in rows if row["shift"].partition(":")[0] in NAMES]
    summary = []
    for defense in dict.fromkeys(row["defense"] for row in corrupted):
        own = [row for row in corrupted if row["defense"] == defense]
        by_name = {name: [1 - row["accuracy"] for row in own if row["shift"].startswith(f"{name}:")] for name in NAMES}
        clean = [row for row in rows if (row["defense"], row["attack"], row["shift"]) == (defense, "none", "none")]
        scores: tuple[float | None, ...] = None, None
        if classes == 1000 and clean and len(own) == len(NAMES) * len(SEVERITIES):
            errors = {name: fmean(values) for name, values in by_name.items()}
            scores = tuple(100 * score for score in mce(errors, 1 - clean[0]["accuracy"]))
        accuracy = fmean(row["accuracy"] for row in own)
        entry = {"defense": defense, "source": own[0]["source"], "sets": len(own), "mean_accuracy": accuracy}
        summary.append({**entry, "mce": scores[0], "relative_mce": scores[1]})
    return summary
