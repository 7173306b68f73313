"""Black-box transfer attacks: crafted on surrogates, and judged on a model that they never query.

All are MI-FGSM on a different gradient. They take the arguments of the attacks in `single`, and `surrogates`:
one model or several, whose logits are averaged. Without surrogates they attack the model itself.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrobust.attacks.campaign import Attacked, AttackResult, Campaign
from jaxrobust.attacks.losses import Loss, loss_value
from jaxrobust.attacks.search import Found, Goal, Search
from jaxrobust.errors import InputError
from jaxrobust.inputs import as_count, as_images
from jaxrobust.model import Model, as_model
from jaxrobust.threat import Threat

Surrogates = Attacked | Sequence[Attacked] | None

PARTNERS = 64
_ADMIX_PARTNERS, _ADMIX_SCALES, _ADMIX_STRENGTH = 3, 5, 0.2
_L2T_CHAINS, _L2T_RATE = 3, 0.01


def mifgsm(
    model: Attacked,
    images: Any,
    labels: Any,
    threat: Threat,
    *,
    key: Any,
    surrogates: Surrogates = None,
    steps: int = 10,
    highest_loss: bool = True,
) -> AttackResult:
    """MI-FGSM (Dong et al., 2018): from the clean image, steps of radius / steps along m += g / mean|g|."""
    campaign = Campaign(model, images, labels, threat, key, highest_loss)
    return _transfer("mifgsm", MiFgsm(as_count(steps, "steps"), None), campaign, surrogates)


def admix(
    model: Attacked,
    images: Any,
    labels: Any,
    threat: Threat,
    *,
    key: Any,
    surrogates: Surrogates = None,
    steps: int = 10,
    partners: Any = None,
    highest_loss: bool = True,
) -> AttackResult:
    """Admix (Wang et al., 2021): the gradient is a mean over (x + 0.2 x') / 2^i, for three x' and i = 0..4.

    Each x' is drawn from `partners`, by default the first 64 of `images`. With a fixed pool of partners, an
    image's result does not depend on its batch.
    """
    campaign = Campaign(model, images, labels, threat, key, highest_loss)
    return _transfer("admix", Admix(as_count(steps, "steps"), _pool(campaign, partners)), campaign, surrogates)


def l2t(
    model: Attacked,
    images: Any,
    labels: Any,
    threat: Threat,
    *,
    key: Any,
    surrogates: Surrogates = None,
    steps: int = 10,
    partners: Any = None,
    copies: int = 10,
    highest_loss: bool = True,
) -> AttackResult:
    """L2T (Zhu et al., 2024): the gradient is a mean over three chains of two operations drawn from a learned policy.

    A chain can yield up to 225 copies of the image. This draws `copies` of them, which estimates the same
    gradient at a fixed cost. Each image learns its own policy. `partners` is as for `admix`.
    """
    campaign = Campaign(model, images, labels, threat, key, highest_loss)
    search = L2t(as_count(steps, "steps"), _pool(campaign, partners), as_count(copies, "copies"))
    return _transfer("l2t", search, campaign, surrogates)


def _pool(campaign: Campaign, partners: Any) -> np.ndarray:
    pool = campaign.images[:PARTNERS] if partners is None else as_images(partners)
    if pool.shape[1:] != campaign.images.shape[1:]:
        raise InputError(f"Partners have shape {pool.shape[1:]}. They must match the images.")
    return pool


def _transfer(name: str, search: Search, campaign: Campaign, surrogates: Surrogates) -> AttackResult:
    members = surrogates if isinstance(surrogates, Sequence) else [] if surrogates is None else [surrogates]
    models = tuple(as_model(member, campaign.images.shape) for member in members) or (campaign.model,)
    for number, member in enumerate(models, 1):
        if (classes := member.classes(campaign.images.shape)) != campaign.classes:
            raise InputError(
                f"Surrogate {number} has {classes} classes and the model {campaign.classes}. "
                "Use surrogates that were trained on the same classes."
            )
    campaign.attempt(name, search, on=Ensemble(models))
    return campaign.result()


class Ensemble(Model):
    """The mean of several models' logits."""

    members: tuple[Model, ...]

    @property
    def randomized(self) -> bool:
        return any(member.randomized for member in self.members)

    def forward(self, images: jax.Array, keys: jax.Array) -> jax.Array:
        return jnp.mean(jnp.stack([member.forward(images, keys) for member in self.members]), 0)


class MiFgsm(Search):
    """The loop that all three share. Subclasses change `gradient`, which may carry a policy along."""

    steps: Any
    partners: Any

    def initial_policy(self) -> Any:
        return ()

    def gradient(self, model: Model, point: jax.Array, label: Any, key: jax.Array, policy: Any) -> Any:
        return jax.grad(_log_odds)(point, model, label, key), policy

    def run(self, model: Model, threat: Threat, image: jax.Array, goal: Goal) -> Found:
        def advance(step: jax.Array, state: Any) -> Any:
            point, momentum, policy = state
            gradient, policy = self.gradient(model, point, goal.label, jax.random.fold_in(goal.key, step), policy)
            gradient = jnp.nan_to_num(gradient / jnp.abs(gradient).mean(), posinf=0, neginf=0)
            momentum += gradient
            return threat.step(point, momentum, threat.radius / self.steps, image), momentum, policy

        start = image, jnp.zeros_like(image), self.initial_policy()
        point, momentum, _ = jax.lax.fori_loop(0, self.steps, advance, start)
        return Found(point, jnp.float32(-jnp.inf), (momentum == 0).all())

    def partner(self, key: jax.Array) -> jax.Array:
        return self.partners[jax.random.randint(key, (), 0, len(self.partners))]


class Admix(MiFgsm):
    def gradient(self, model: Model, point: jax.Array, label: Any, key: jax.Array, policy: Any) -> Any:
        def copy(point: jax.Array, number: jax.Array) -> jax.Array:
            partner = self.partner(jax.random.fold_in(key, number // _ADMIX_SCALES))
            return (point + _ADMIX_STRENGTH * partner) * 0.5 ** (number % _ADMIX_SCALES)

        return _over_copies(copy, _ADMIX_PARTNERS * _ADMIX_SCALES, model, point, label, key)[1], policy


class L2t(MiFgsm):
    copies: int = struct.field(pytree_node=False)

    def initial_policy(self) -> jax.Array:
        from jaxrobust.attacks.transformations import OPERATIONS  # SciPy is slow to import.

        return jnp.zeros(OPERATIONS)

    def gradient(self, model: Model, point: jax.Array, label: Any, key: jax.Array, policy: Any) -> Any:
        from jaxrobust.attacks.transformations import transform

        chain_key, copy_key = jax.random.split(key)
        chains = jax.random.categorical(chain_key, policy, shape=(_L2T_CHAINS, 2))

        def copy(point: jax.Array, number: jax.Array) -> jax.Array:
            def apply(point: jax.Array, link: Any) -> tuple[jax.Array, None]:
                operation, (partner_key, key) = link
                return transform(point, operation, self.partner(partner_key), key), None

            keys = jax.random.split(jax.random.fold_in(copy_key, number), (2, 2))
            return jax.lax.scan(apply, point, (chains[number // self.copies], keys))[0]

        values, gradient = _over_copies(copy, _L2T_CHAINS * self.copies, model, point, label, key)
        rewards = values.reshape(_L2T_CHAINS, -1).mean(1)
        ascent = jax.grad(lambda policy: (jax.nn.softmax(policy)[chains].prod(1) * rewards).mean())(policy)
        return gradient, policy + _L2T_RATE * ascent


def _log_odds(point: jax.Array, model: Model, label: Any, key: jax.Array) -> jax.Array:
    return loss_value(Loss.CROSS_ENTROPY, model.forward(point[None], key[None])[0], label, -1)


def _over_copies(copy: Any, count: int, model: Model, point: jax.Array, label: Any, key: jax.Array) -> Any:
    """Each copy's cross-entropy, and the gradient of their sum up to a positive factor.

    A copy's gradient is sigmoid(log-odds) times that of its log-odds. The weights are kept relative to the
    largest so far, so that they do not all underflow on a confident model.
    """

    def add(state: Any, number: jax.Array) -> Any:
        total, peak = state
        value, gradient = jax.value_and_grad(lambda x: _log_odds(copy(x, number), model, label, key))(point)
        weight = jax.nn.log_sigmoid(value)
        top = jnp.maximum(peak, weight)
        return (total * jnp.exp(peak - top) + gradient * jnp.exp(weight - top), top), jax.nn.softplus(value)

    (total, _), values = jax.lax.scan(add, (jnp.zeros_like(point), jnp.float32(-jnp.inf)), jnp.arange(count))
    return values, total
