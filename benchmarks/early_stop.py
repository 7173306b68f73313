"""Early stopping against a fixed 100,000 samples, at radii 0.25 and 0.5 and sigma 0.25.

    python -m benchmarks.early_stop MODEL DATA N

All 100,000 samples take half a minute for each image on two cores. So the fixed count's verdict on an image is drawn
only until it is beyond doubt (one chance in 10,000 at each look), which is the full count for a borderline image.
"""

import sys

import jax
import numpy as np

import jaxrobust as jr
from jaxrobust.keys import image_keys
from jaxrobust.smoothing import bounds, sequential
from jaxrobust.smoothing.votes import count_votes

SIGMA, RADII, SAMPLES, SELECTION, ALPHA = 0.25, np.array([0.25, 0.5]), 100_000, 100, 0.001


def main(model_path, source, count):
    model, data = jr.load(model_path), jr.load_data(source, n=int(count))
    everyone = np.arange(len(data))
    images, keys = data.read(everyone), image_keys(jax.random.key(0), len(data))
    guess = count_votes(model, images, keys, SIGMA, 0, SELECTION, everyone).argmax(1)
    drawn = {}

    def draw(first, last, rows):
        known = drawn.setdefault(last, np.full(len(data), -1))
        new = rows[known[rows] < 0]
        votes = count_votes(model, images, keys, SIGMA, SELECTION + first, SELECTION + last, new)
        known[new] = votes[np.arange(len(new)), guess[new]]
        return known[rows]

    thresholds, correct = bounds.probability_for(RADII, SIGMA), guess == data.labels
    lower, used = sequential.sequential_bound(draw, len(data), thresholds, SAMPLES, ALPHA)
    passes = (used + SELECTION).mean()
    print(f"early stopping: {passes:.0f} passes for each image, {(SAMPLES + SELECTION) / passes:.1f}x fewer")
    print("  certified accuracy:", (correct[:, None] & (lower[:, None] > thresholds)).mean(0), flush=True)

    needed = bounds.upper_bound(thresholds * SAMPLES, SAMPLES, ALPHA)
    hits, trials, live, first = np.zeros(len(data)), np.ones(len(data)), np.flatnonzero(correct), 0
    for last in sequential.looks(SAMPLES).tolist():
        hits[live] += draw(first, last, live)
        trials[live], first = last, last
        low, high = (bound(hits[live], last, 1e-4)[:, None] for bound in (bounds.lower_bound, bounds.upper_bound))
        live = live[((low < needed) & (needed < high)).any(1)]
    print(f"fixed count, with {(trials == SAMPLES).sum()} images drawn in full")
    print("  certified accuracy:", (correct[:, None] & ((hits / trials)[:, None] > needed)).mean(0))


if __name__ == "__main__":
    main(*sys.argv[1:])
