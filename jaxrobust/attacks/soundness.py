"""Signs that an attack's figure is too high. The messages hold no counts, so equal ones merge across batches."""

import numpy as np

from jaxrobust.model import Model

PROBABILITIES = "The model returns probabilities. Attacks are weaker on those: return the logits."
HIDDEN_RANDOMNESS = (
    "The model gives random outputs for one input, and the attack did not average over them. "
    "Give the function a `key` parameter and draw from that."
)
RANDOMIZED = (
    "The model gives random outputs, which this attack does not average over. Use autoattack's rand version."
)
BATCH_DEPENDENT = "An image's scores depend on the rest of its batch. Put the model in evaluation mode."
NOT_FINITE = "The model returns NaN scores for some clean images, which count as wrong."
BLIND = (
    "Gradients were zero or NaN for images that count as robust, so the gradient attacks were blind there. "
    "Trust only a figure that includes Square or a transfer attack."
)
SQUARE_WINS = (
    "Square, a black-box attack, broke images that the white-box attacks did not. The model may mask its "
    "gradients, and the true robust accuracy may be lower still."
)
FEW_CLASSES = (
    "With fewer than four classes the plain margin stands in for the DLR loss, so this run is not standard."
)


def check_model(model: Model, images: np.ndarray, keys: np.ndarray, scores: np.ndarray) -> list[str]:
    """What the clean `scores`, and two more passes over the first images, reveal."""
    warnings = [NOT_FINITE] if np.isnan(scores).any() else []
    if (scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=1e-3):
        warnings.append(PROBABILITIES)
    if model.randomized:
        return warnings
    count = model.tile_size(images.shape)

    def differ(again: np.ndarray) -> bool:
        first = scores[: len(again)]
        scale = np.abs(first[np.isfinite(first)]).max(initial=0)
        return not np.allclose(again, first, rtol=0, atol=1e-4 * scale, equal_nan=True)

    if differ(model.scores(images[:count], keys[:count])):
        warnings.append(HIDDEN_RANDOMNESS)
    elif differ(model.scores(np.concatenate([images[:1], 1 - images[:1]]), keys[[0, 0]])[:1]):
        warnings.append(BATCH_DEPENDENT)
    return warnings
