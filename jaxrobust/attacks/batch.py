"""Attacks on a model that adapts its batch norm to the batch. Each call treats `images` as one batch.

Every verdict comes from classifying a whole attacked batch, with the images that are already broken still in it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust import keys as keys_lib
from jaxrobust.attacks import losses
from jaxrobust.attacks.apgd import Apgd
from jaxrobust.attacks.campaign import AttackResult, Campaign
from jaxrobust.attacks.single import pgd
from jaxrobust.attacks.worst_case import Budget, attack_defense, layers
from jaxrobust.compute import compiling
from jaxrobust.defenses.adaptive_bn import AdaptiveBN
from jaxrobust.errors import InputError
from jaxrobust.inputs import as_count, as_images, as_labels
from jaxrobust.model import Model, predictions
from jaxrobust.threat import Threat, as_threat

COPIES = 10
JOINT_STEPS = 20
# A gradient through the statistics holds the activations of the whole batch: about 16 GB here, for a ResNet-50.
_MOST_PIXELS = 160 * 224 * 224


class Copies(Model):
    """The logarithm of the mean class probabilities of several classifiers that differ only in statistics."""

    model: Any
    stacked_stats: Any

    def tile_size(self, image_shape: tuple[int, ...]) -> int:
        return max(1, self.model.tile_size(image_shape) // COPIES)

    def forward(self, images: jax.Array, keys: jax.Array) -> jax.Array:
        logits = jax.vmap(lambda stats: self.model.with_stats(stats).forward(images, keys))(self.stacked_stats)
        return jax.nn.logsumexp(jax.nn.log_softmax(logits), 0) - jnp.log(len(logits))


def adapted_copies(
    defense: Model, images: Any, labels: Any, threat: Threat, *, key: Any, steps: int = 100, among: Any = None
) -> np.ndarray:
    """The adaptive batch norm paper's attack: PGD on ten copies, each adapted to a randomly perturbed batch.

    Returns the attacked batch. `among` is a mask of the images to attack; the others come back unchanged.
    """
    images, adaptive, threat = as_images(images), _adaptive_layer(defense), as_threat(threat)
    keys = keys_lib.image_keys(key, len(images))
    noisy = (compiling.run(_sample, threat, keys_lib.fold_in(keys, copy), images) for copy in range(COPIES))
    stats = [adaptive.frozen(np.asarray(batch)).batch_stats for batch in noisy]
    copies = Copies(adaptive.model, jax.tree.map(lambda *leaves: np.stack(leaves), *stats))
    rows, points = np.arange(len(images)) if among is None else np.flatnonzero(among), images.copy()
    if rows.size:
        points[rows] = pgd(copies, images[rows], np.asarray(labels)[rows], threat, key=keys[rows], steps=steps).images
    return points


def batch_worst_case(
    defense: Model, images: Any, labels: Any, threat: Threat, *, key: Any, transferred: Any = None, effort: float = 1.0
) -> AttackResult:
    """`worst_case` for a defence with `AdaptiveBN` in it. An image is broken if any attacked batch breaks it.

    The stages are clean; transfer (if `transferred` is given); frozen (`worst_case`'s attacks on the model as the
    attacked batch has adapted it); adapted_copies; and statistics (all images move together, through the batch
    statistics, against the survivors). Each returned image is the point that broke it, within its own batch.
    """
    images, adaptive, threat = as_images(images), _adaptive_layer(defense), as_threat(threat)
    labels = as_labels(labels, len(images), defense.classes(images.shape))
    keys = np.asarray(keys_lib.image_keys(key, len(images)))
    check_batch(len(images), images.shape)
    worst, margins = images.copy(), np.full(len(images), -np.inf, np.float32)
    broken_by = np.full(len(images), "", object)

    def judge(stage: str, batch: Any) -> np.ndarray:
        batch, standing = (
            np.asarray(compiling.run(Threat.project, threat, batch, images)),
            np.flatnonzero(broken_by == ""),
        )
        if standing.size:
            scores = defense.frozen(batch).scores(batch[standing], keys[standing])
            new = losses.margins(scores, labels[standing])
            better = standing[new > margins[standing]]
            worst[better], margins[standing] = batch[better], np.maximum(new, margins[standing])
            broken_by[standing[new > 0]] = stage
        return batch

    batch = judge("clean", images)
    if transferred is not None:
        batch = judge("transfer", as_images(transferred))
    warnings: list[str] = []
    # The first round moves the statistics, so a second aims at where they have moved to.
    for thorough in (False, True):
        standing, batch = np.flatnonzero(broken_by == ""), batch.copy()
        if standing.size:
            frozen = defense.frozen(batch)
            campaign = Campaign(frozen, images[standing], labels[standing], threat, keys[standing], highest_loss=True)
            campaign.attempt("frozen", Apgd(int(losses.Loss.CROSS_ENTROPY), JOINT_STEPS), on=frozen.undefended)
            if thorough:
                attack_defense(campaign, frozen.undefended, Budget.for_model(frozen, images.shape, effort))
            batch[standing], warnings = campaign.points, list(campaign.result().warnings)
            batch = judge("frozen", batch)
    among = broken_by == ""
    copied = adapted_copies(defense, images, labels, threat, key=keys, steps=max(1, round(100 * effort)), among=among)
    judge("adapted_copies", np.where(among[:, None, None, None], copied, batch))
    for _ in range(3):
        if (victims := broken_by == "").any():
            steps, step_size = max(1, round(JOINT_STEPS * effort / 2)), threat.radius / 4
            goal = labels, victims, np.ones(len(images), bool)
            batch = judge("statistics", compiling.run(_joint, adaptive, threat, images, batch, goal, steps, step_size))
    points, robust, margin = jax.device_put((worst, broken_by == "", margins))
    return AttackResult(points, robust, broken_by.astype(str), margin, tuple(warnings))


def passes(effort: float) -> int:
    """Roughly, the forward passes that `batch_worst_case` adds to `worst_case`'s for an image that survives."""
    return COPIES + 4 * JOINT_STEPS + round(effort * (200 * COPIES + 4 * JOINT_STEPS))


class Poisoning(NamedTuple):
    """The batch with its crafted images; which images are untouched; and who is right before and after."""

    images: np.ndarray
    untouched: np.ndarray
    correct_before: np.ndarray
    correct_after: np.ndarray


def batch_poisoning(
    defense: Model,
    images: Any,
    labels: Any,
    *,
    key: Any,
    poisoned: int = 10,
    threat: Threat | None = None,
    steps: int = 50,
) -> Poisoning:
    """What a few crafted images do to their untouched neighbours, through the statistics (Wu et al., 2023).

    `poisoned` random images are replaced, by default with any image at all: the attacker sends them, and need
    not hide them. Against a model that does not adapt they stay random, having no gradient to follow.
    """
    images = as_images(images)
    labels = as_labels(labels, len(images), defense.classes(images.shape))
    check_poisoned(poisoned, len(images))
    threat, keys = as_threat(threat or "linf:1"), np.asarray(keys_lib.image_keys(key, len(images)))
    untouched = keys[:, 0].argsort().argsort() >= poisoned
    batch = np.where(untouched[:, None, None, None], images, compiling.run(_sample, threat, keys, images))
    if defense.depends_on_batch:
        check_batch(len(images), images.shape)
        settings = as_count(steps, "steps"), threat.radius * max(0.05, 1 / steps)
        goal = labels, untouched, ~untouched
        batch = np.asarray(compiling.run(_joint, _adaptive_layer(defense), threat, images, batch, goal, *settings))
    return Poisoning(batch, untouched, *(predictions(defense.scores(x, keys)) == labels for x in (images, batch)))


def check_batch(count: int, image_shape: tuple[int, ...]) -> None:
    """Refuses a batch too large to differentiate through."""
    most = _MOST_PIXELS // (image_shape[-3] * image_shape[-2])
    if count > most:
        raise InputError(
            f"An attack through the statistics of {count} such images would run out of memory. "
            f"Use a batch size of {most} or less, or only the transfer protocol."
        )


def check_poisoned(poisoned: int, count: int) -> None:
    if as_count(poisoned, "The number of poisoned images") >= count:
        raise InputError(f"{poisoned} poisoned images leave none untouched in a batch of {count}. Give fewer.")


def _adaptive_layer(defense: Model) -> AdaptiveBN:
    for layer in layers(defense):
        if isinstance(layer, AdaptiveBN):
            return layer
    raise InputError("This attack is for a model that adapts to its batch. Use worst_case for any other.")


def _sample(threat: Threat, keys: jax.Array, images: jax.Array) -> jax.Array:
    return jax.vmap(threat.sample)(keys, images)


def _joint(
    adaptive: AdaptiveBN, threat: Threat, images: jax.Array, batch: jax.Array, goal: Any, steps: Any, step_size: Any
) -> jax.Array:
    """Moves the `movable` images to break the `victims`, with gradients through the batch statistics."""
    labels, victims, movable = goal

    def objective(batch: jax.Array) -> jax.Array:
        margins = jax.vmap(losses.margin)(adaptive.adapt(batch)[0], labels)
        # Victims that are already far past the boundary stop drawing effort.
        return jnp.where(victims, -jax.nn.softplus(-margins), 0).sum()

    def advance(_: jax.Array, batch: jax.Array) -> jax.Array:
        moved = threat.step(batch, jax.grad(objective)(batch), step_size, images)
        return jnp.where(movable[:, None, None, None], moved, batch)

    return jax.lax.fori_loop(0, steps, advance, batch)
