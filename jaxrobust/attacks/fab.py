"""The targeted Fast Adaptive Boundary attack (Croce and Hein, 2020)."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrobust.attacks import losses
from jaxrobust.attacks.search import Found, Goal, Search, choose
from jaxrobust.model import Model
from jaxrobust.threat import Threat

_MOST_BIAS, _OVERSHOOT, _RETREAT = 0.1, 1.05, 0.9
_NEWTON_STEPS = 12


class Fab(Search):
    """Walks along the linearised boundary to the target class, with a bias toward the original image.

    FAB seeks the nearest adversarial point, wherever it lies. This returns the one with the highest margin
    inside the ball or, failing that, the nearest one projected onto the ball.
    """

    steps: Any = 100

    def run(self, model: Model, threat: Threat, image: jax.Array, goal: Goal) -> Found:
        def loss_fn(scores: jax.Array) -> jax.Array:
            return scores[goal.target] - scores[goal.label]

        def advance(step: jax.Array, state: Any) -> Any:
            point, best, merit, blind = state
            key = jax.random.fold_in(goal.key, step) if model.randomized else goal.key
            gap, _, normal = losses.probe(model, loss_fn, point, goal.label, key, 1)
            blind |= losses.is_blind(normal)
            normal = jnp.where(jnp.isfinite(normal), normal, 0)
            origins = jnp.stack([point, image])
            gaps = jnp.stack([gap, gap + (normal * (image - point)).sum()])
            moves = jax.vmap(lambda x, g: to_hyperplane(x, normal, g, threat.norm))(origins, gaps)
            lengths = jnp.maximum(threat.size(moves).reshape(2), 1e-8)
            bias = jnp.minimum(lengths[0] / lengths.sum(), _MOST_BIAS)
            reached = origins + _OVERSHOOT * moves
            point = jnp.clip((1 - bias) * reached[0] + bias * reached[1], 0, 1)

            margin = losses.margin(model.forward(point[None], key[None])[0], goal.label).astype(jnp.float32)
            size = threat.size(point - image).reshape(())
            new = jnp.where(margin > 0, jnp.where(size <= threat.radius, margin, -size), -jnp.inf)
            best, merit = choose(new >= merit, (point, new), (best, merit))
            return jnp.where(margin > 0, image + _RETREAT * (point - image), point), best, merit, blind

        start = image, image, jnp.float32(-jnp.inf), jnp.bool_(False)
        _, best, merit, blind = jax.lax.fori_loop(0, self.steps, advance, start)
        return Found(threat.project(best, image), merit, blind)


def to_hyperplane(point: jax.Array, normal: jax.Array, gap: jax.Array, norm: str) -> jax.Array:
    """The shortest move d with gap + <normal, d> = 0 and point + d in [0, 1]; or the one that gets nearest.

    The optimum moves pixel i by min(t * rate_i, room_i), where the rate is 1 in l-inf and |normal_i| in l2.
    The gain is concave and piecewise linear in t, so Newton's method from 0 climbs to the root without the
    sort that the paper uses.
    """
    scale = jnp.maximum(jnp.abs(normal).max(), jnp.finfo(normal.dtype).tiny)
    weight, needed, sign = jnp.abs(normal) / scale, jnp.abs(gap) / scale, -jnp.sign(gap) * jnp.sign(normal)
    room = jnp.where(sign > 0, 1 - point, point)
    rate = jnp.ones_like(weight) if norm == "linf" else weight

    def newton(_: jax.Array, t: jax.Array) -> jax.Array:
        gain = (weight * jnp.minimum(t * rate, room)).sum()
        slope = jnp.where(t * rate < room, weight * rate, 0).sum()
        return jnp.where(slope > 0, jnp.minimum(t + (needed - gain) / slope, 1e30), t)

    t = jax.lax.fori_loop(0, _NEWTON_STEPS, newton, jnp.float32(0))
    return jnp.nan_to_num(sign * jnp.minimum(t * rate, room))
