"""Losses of one image's scores, (classes,). An attack raises them."""

import enum
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrobust.compute import tiles
from jaxrobust.model import Model

LossFn = Callable[[jax.Array], jax.Array]


class Loss(enum.IntEnum):
    """With z the scores, y the label, t the target (or else the best other class) and z1 >= z2 >= ... sorted:

    CROSS_ENTROPY: log(sum of exp(z) over the other classes) - z_y. Cross-entropy is the softplus of this, so
      both rank points alike and their gradients point the same way, but this one never saturates to zero.
    MARGIN: z_t - z_y.
    DLR: the margin over z1 - z3, or over z1 - (z3 + z4) / 2 with a target (Croce and Hein, 2020). With too
      few classes for that, the margin itself.
    """

    CROSS_ENTROPY = 0
    MARGIN = 1
    DLR = 2


def others(scores: jax.Array, label: Any) -> jax.Array:
    """The scores with the label's at -inf."""
    return jnp.where(jnp.arange(len(scores)) == label, -jnp.inf, scores)


def margin(scores: jax.Array, label: Any, rank: int = 1) -> jax.Array:
    """How far the `rank`-th best other class is ahead of the label.

    It is positive exactly when the label is out of the top `rank`. Ties go to the lower index, as in argmax,
    and NaN scores count as wrong.
    """
    values, classes = jax.lax.top_k(others(scores, label), rank)
    gap = jnp.where(values[-1] == scores[label], 0, values[-1] - scores[label])
    gap = jnp.where((gap == 0) & (classes[-1] < label), jnp.finfo(gap.dtype).tiny, gap)
    return jnp.where(jnp.isnan(scores).any(), jnp.inf, gap)


def margins(scores: Any, labels: Any, rank: int = 1) -> Any:
    """`margin` for each row of (batch, classes)."""
    return tiles.map_rows(_margins, _Rank(rank), (scores, labels), 256)


@jax.tree_util.register_static
class _Rank(int):
    """An integer that stays static in compiled code."""


def _margins(rank: _Rank, rows: tuple[jax.Array, jax.Array]) -> jax.Array:
    return jax.vmap(lambda scores, label: margin(scores, label, int(rank)))(*rows)


def loss_value(loss: Any, scores: jax.Array, label: Any, target: Any) -> jax.Array:
    """One of `Loss`, which may be traced so that all share one compilation. A target of -1 means none."""
    rivals = others(scores, label)
    gap = jnp.where(target < 0, rivals.max(), scores[target]) - scores[label]
    top = jax.lax.top_k(scores, min(4, len(scores)))[0]
    spread = jnp.where(
        target < 0,
        top[0] - top[2] if len(top) > 2 else 1.0,
        top[0] - (top[2] + top[3]) / 2 if len(top) > 3 else 1.0,
    )
    spread = jnp.where((loss == Loss.DLR) & (spread > 0) & jnp.isfinite(spread), spread, 1)
    return jnp.where(loss == Loss.CROSS_ENTROPY, jax.nn.logsumexp(rivals) - scores[label], gap / spread)


def top_k_loss(scores: jax.Array, label: Any, k: int) -> jax.Array:
    """A smooth minimum of z_j - z_y over the k best other classes, all of which must pass the label."""
    return -jax.nn.logsumexp(scores[label] - jax.lax.top_k(others(scores, label), k)[0])


def average_over_draws(fn: Callable[[jax.Array], Any], model: Model, key: jax.Array, draws: int) -> Any:
    """The mean of `fn(key)` over `draws` keys if the model is randomized, and otherwise one call."""
    if not model.randomized or draws == 1:
        return fn(key)
    return jax.tree.map(lambda a: a.mean(0), jax.lax.map(fn, jax.random.split(key, draws)))


def probe(
    model: Model, loss_fn: LossFn, point: jax.Array, label: Any, key: jax.Array, draws: int, rank: int = 1
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The loss at one (H, W, C) point, the margin there, and the loss's gradient."""

    def once(key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        def objective(point: jax.Array) -> tuple[jax.Array, jax.Array]:
            scores = model.forward(point[None], key[None])[0].astype(jnp.float32)
            return loss_fn(scores), margin(scores, label, rank)

        (value, gap), gradient = jax.value_and_grad(objective, has_aux=True)(point)
        return value, gap, gradient

    return average_over_draws(once, model, key, draws)


def is_blind(gradient: jax.Array) -> jax.Array:
    """Whether a gradient gives an attack nothing to follow."""
    return (gradient == 0).all() | ~jnp.isfinite(gradient).all()
