"""Exact binomial confidence bounds and the radii that follow from them, in float64.

SciPy is imported on first use, which keeps `import jaxrobust` quick.
"""

from typing import Any

import numpy as np


def lower_bound(hits: Any, trials: Any, alpha: Any) -> np.ndarray:
    """The Clopper-Pearson bound that exceeds the true probability with chance at most `alpha`."""
    from scipy import special

    hits = np.asarray(hits, np.float64)
    return np.where(hits > 0, special.betaincinv(np.maximum(hits, 1), trials - hits + 1, alpha), 0.0)


def upper_bound(hits: Any, trials: Any, alpha: Any) -> np.ndarray:
    """The bound that falls short of the true probability with chance at most `alpha`."""
    return 1 - lower_bound(trials - np.asarray(hits), trials, alpha)


def radius_for(probability: Any, sigma: float) -> np.ndarray:
    """sigma * inverse_normal_cdf(probability), rounded down to six decimals; 0 at or below one half."""
    from scipy import special

    return np.floor(sigma * special.ndtri(np.maximum(probability, 0.5)) * 1e6) / 1e6


def probability_for(radius: Any, sigma: float) -> np.ndarray:
    """The probability of the top class that certifies `radius`."""
    from scipy import special

    return np.asarray(special.ndtr(np.asarray(radius, np.float64) / sigma))
