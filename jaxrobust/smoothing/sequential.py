"""Early stopping: a lower bound on the top class's probability that holds whenever sampling stops.

The bound is looked at after a fixed, geometric series of sample counts, each time as a Clopper-Pearson bound at
alpha / looks. By the union bound, all of them hold together with probability 1 - alpha. That is one statement
about one probability, so it covers any rule for stopping and every radius at once.
"""

from collections.abc import Callable

import numpy as np

from jaxrobust.smoothing import bounds

_FIRST_LOOK = 25
_GROWTH = 1.4


def looks(samples: int) -> np.ndarray:
    """The sample counts at which to look. The last is `samples`."""
    steps = np.arange(np.log(max(samples / _FIRST_LOOK, 1)) / np.log(_GROWTH))
    counts = np.round(samples / _GROWTH ** (steps + 1) / _FIRST_LOOK).astype(np.int64) * _FIRST_LOOK
    return np.unique([*counts[(counts > 0) & (counts < samples)], samples])


def sequential_bound(
    draw: Callable[[int, int, np.ndarray], np.ndarray], count: int, thresholds: np.ndarray, samples: int, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """Samples each image until every threshold is either passed by its bound or out of reach.

    Args:
      draw: `draw(first, last, rows)` gives the hits of the images `rows` in samples `first` up to `last`.
      thresholds: the probabilities that certify the radii of interest.

    Returns:
      Each image's lower bound, and the number of samples that it took.
    """
    schedule = looks(samples)
    level = alpha / len(schedule)
    # The rate of hits that would pass each threshold at the last look.
    needed = bounds.upper_bound(thresholds * samples, samples, level)
    hits, used, lower = np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros(count)
    live, first = np.arange(count), 0
    for last in schedule.tolist():
        hits[live] += draw(first, last, live)
        used[live], first = last, last
        lower[live] = np.maximum(lower[live], bounds.lower_bound(hits[live], last, level))
        # Giving up risks no wrong certificate, only a missed one. It gets easier as samples get dearer.
        hopeful = bounds.upper_bound(hits[live], last, max(0.002, 0.5 * np.sqrt(last / samples)))
        live = live[((lower[live, None] <= thresholds) & (hopeful[:, None] >= np.minimum(needed, 1))).any(1)]
        if not live.size:
            break
    return lower, used
