"""Projected gradient descent (Madry et al., 2018)."""

from typing import Any

import jax
from flax import struct

from jaxrobust.attacks import losses
from jaxrobust.attacks.search import Found, Goal, Search, keep_best, nothing_found
from jaxrobust.model import Model
from jaxrobust.threat import Threat


class Pgd(Search):
    """From a uniform random start, `steps` projected steps of `step_size` up the cross-entropy."""

    steps: Any
    step_size: Any
    draws: int = struct.field(pytree_node=False, default=1)

    def run(self, model: Model, threat: Threat, image: jax.Array, goal: Goal) -> Found:
        start_key, model_key = jax.random.split(goal.key)

        def loss_fn(scores: jax.Array) -> jax.Array:
            return losses.loss_value(losses.Loss.CROSS_ENTROPY, scores, goal.label, goal.target)

        def advance(step: jax.Array, state: tuple[jax.Array, Found]) -> tuple[jax.Array, Found]:
            point, found = state
            key = jax.random.fold_in(model_key, step) if model.randomized else model_key
            _, margin, gradient = losses.probe(model, loss_fn, point, goal.label, key, self.draws)
            found = keep_best(found, point, margin, losses.is_blind(gradient), margin >= found.margin)
            return threat.step(point, gradient, self.step_size, image), found

        start = threat.sample(start_key, image), nothing_found(image)
        return jax.lax.fori_loop(0, self.steps + 1, advance, start)[1]
