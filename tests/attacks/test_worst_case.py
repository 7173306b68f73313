import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrobust as jr
from jaxrobust.attacks.batch import adapted_copies
from tests import toys

X = toys.images(24)
THREAT = jr.Threat("linf", 0.01)


@pytest.mark.parametrize("known_base", [True, False])
def test_a_defence_that_only_hides_its_gradients_is_exposed(known_base):
    linear, weights, bias = toys.linear()
    labels, distance = toys.boundary_distance(weights, bias, X, "linf")

    def hidden(images):
        return linear(jax.lax.stop_gradient(images))

    plain = jr.pgd(hidden, X, labels, THREAT, key=toys.KEY)
    worst = jr.worst_case(hidden, X, labels, THREAT, key=toys.KEY, base=linear if known_base else None)
    assert plain.robust.mean() > 0.8
    assert worst.robust.mean() < 0.55
    decided = np.abs(distance / THREAT.radius - 1) > (0 if known_base else 0.15)
    chex.assert_trees_all_equal(np.asarray(worst.robust)[decided], distance[decided] > THREAT.radius)


def test_a_defence_that_only_undoes_transfers_is_broken_through_itself():
    base, other = toys.linear(seed=0)[0], toys.linear(seed=1)
    labels, distance = toys.boundary_distance(*other[1:], X, "linf")
    worst = jr.worst_case(other[0], X, labels, THREAT, key=toys.KEY, base=base)
    chex.assert_trees_all_equal(np.asarray(worst.robust), distance > THREAT.radius)
    assert "apgd" in worst.broken_by


@pytest.mark.parametrize("name", ["codip", "tte", "drq", "rsmooth"])
def test_worst_case_is_at_most_transfer_and_its_points_are_real(name):
    model, settings = (
        toys.classifier(),
        jr.DefenseSettings(codip_alpha=0.05, codip_steps=4, codip_top_k=3, rsmooth_sigma=0.01),
    )
    labels, defense = toys.labels_of(model, X), jr.defend(model, name, X.shape, settings)
    transferred = jr.pgd(model, X, labels, THREAT, key=toys.KEY, steps=2).images
    worst = jr.worst_case(defense, X, labels, THREAT, key=toys.KEY, transferred=transferred, effort=0.2)
    assert np.abs(worst.images - X).max() <= THREAT.radius + 1e-7
    assert 0 < worst.robust.sum() < len(X)
    if not defense.randomized:
        chex.assert_trees_all_equal(np.asarray(worst.robust), toys.labels_of(defense, worst.images) == labels)
        assert (np.asarray(worst.robust) <= (toys.labels_of(defense, transferred) == labels)).all()


def test_attacks_on_batch_statistics():
    defense = jr.AdaptiveBN.create(toys.classifier(), 1.0)
    labels = toys.labels_of(defense, X)
    papers = toys.labels_of(defense, adapted_copies(defense, X, labels, THREAT, key=toys.KEY, steps=20)) == labels
    worst = jr.batch_worst_case(defense, X, labels, THREAT, key=toys.KEY, effort=0.3)
    assert 0 < worst.robust.sum() <= papers.sum() < len(X)
    assert jnp.abs(worst.images - X).max() <= THREAT.radius + 1e-7


def test_poisoning_harms_neighbours_unless_statistics_are_frozen():
    model = toys.classifier()
    adaptive, frozen = jr.AdaptiveBN.create(model, 1.0), jr.adapt_bn(model, toys.images(64, seed=7), 1.0)
    for defense, harmed in ((adaptive, True), (frozen, False)):
        result = jr.batch_poisoning(defense, X, toys.labels_of(defense, X), key=toys.KEY, poisoned=6)
        assert result.untouched.sum() == 18
        assert result.correct_before.all()
        chex.assert_trees_all_equal(result.images[result.untouched], X[result.untouched])
        assert (not result.correct_after[result.untouched].all()) == harmed
