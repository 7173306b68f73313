"""Auto-PGD (Croce and Hein, 2020, Algorithm 1)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxrobust.attacks import losses
from jaxrobust.attacks.search import Found, Goal, Search, choose, keep_best, nothing_found
from jaxrobust.model import Model
from jaxrobust.threat import Threat

_MOMENTUM = 0.25
_RISING_SHARE = 0.75


class _Iterate(NamedTuple):
    point: jax.Array
    loss: jax.Array
    gradient: jax.Array


class _Schedule(NamedTuple):
    """The step size, and what has happened since the last checkpoint."""

    step_size: jax.Array
    checkpoint: jax.Array
    interval: jax.Array
    rises: jax.Array
    halved: jax.Array
    best_loss: jax.Array


class Apgd(Search):
    """PGD with momentum, whose step starts at twice the radius and halves wherever progress stalls.

    It returns the iterate with the highest margin or, with `by_loss`, the highest loss. With `rank` above 1 it
    ignores `loss`, and pushes the label out of the top `rank` classes.
    """

    loss: Any
    steps: Any = 100
    draws: int = struct.field(pytree_node=False, default=1)
    rank: int = struct.field(pytree_node=False, default=1)
    by_loss: Any = False

    def run(self, model: Model, threat: Threat, image: jax.Array, goal: Goal) -> Found:
        start_key, model_key = jax.random.split(goal.key)

        def loss_fn(scores: jax.Array) -> jax.Array:
            if self.rank > 1:
                return losses.top_k_loss(scores, goal.label, self.rank)
            return losses.loss_value(self.loss, scores, goal.label, goal.target)

        # Each turn evaluates a point and then proposes the next, so that the model is traced once.
        def advance(step: jax.Array, state: Any) -> Any:
            point, last, best, schedule, found = state
            key = jax.random.fold_in(model_key, step) if model.randomized else model_key
            loss, margin, gradient = losses.probe(model, loss_fn, point, goal.label, key, self.draws, self.rank)
            better = jnp.where(self.by_loss, loss > best.loss, margin >= found.margin)
            found = keep_best(found, point, margin, losses.is_blind(gradient), better)
            current = _Iterate(point, loss, gradient)
            best = choose((step == 0) | (loss > best.loss), current, best)
            schedule = schedule._replace(rises=schedule.rises + ((step > 0) & (loss > last.loss)))
            schedule, halve = self._review(schedule, step, best.loss)
            current = choose(halve, best._replace(loss=loss), current)

            ahead = threat.step(current.point, current.gradient, schedule.step_size, image)
            momentum = jnp.where(step == 0, 0, _MOMENTUM)
            move = (1 - momentum) * (ahead - current.point) + momentum * (current.point - last.point)
            return threat.project(current.point + move, image), current, best, schedule, found

        # A given start is already good, and a step across the whole ball would throw it away.
        start, radii = (threat.sample(start_key, image), 2) if goal.start is None else (goal.start, 0.5)
        unset = _Iterate(start, jnp.float32(-jnp.inf), jnp.zeros_like(image))
        first = self._share(22)
        schedule = _Schedule(
            jnp.float32(radii * threat.radius), first, first, jnp.int32(0), jnp.bool_(True), unset.loss
        )
        return jax.lax.fori_loop(0, self.steps + 1, advance, (start, unset, unset, schedule, nothing_found(image)))[-1]

    def _share(self, percent: int) -> jax.Array:
        return jnp.maximum(jnp.int32(self.steps) * percent // 100, 1)

    def _review(self, schedule: _Schedule, step: jax.Array, best_loss: jax.Array) -> tuple[_Schedule, jax.Array]:
        """At a checkpoint, halves the step if the loss rose too seldom, or if nothing at all has changed."""
        due = step == schedule.checkpoint
        stalled = ~schedule.halved & (best_loss <= schedule.best_loss)
        halve = due & (stalled | (schedule.rises <= _RISING_SHARE * schedule.interval))
        interval = jnp.maximum(schedule.interval - self._share(3), self._share(6))
        step_size = jnp.where(halve, schedule.step_size / 2, schedule.step_size)
        reviewed = _Schedule(step_size, schedule.checkpoint + interval, interval, jnp.int32(0), halve, best_loss)
        return choose(due, reviewed, schedule), halve
