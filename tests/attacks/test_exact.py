"""Attacks against a linear model, whose robust images are known."""

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import jaxrobust as jr
from jaxrobust.attacks import ATTACKS, fab, soundness
from tests import toys

X = toys.images(48)
THREATS = {"linf": jr.Threat("linf", 0.008), "l2": jr.Threat("l2", 0.08)}


def attack_linear(name, norm, classes=5, scale=1.0, x=X, **options):
    model, weights, bias = toys.linear(classes, scale=scale)
    labels, distance = toys.boundary_distance(weights, bias, x, norm)
    threat = THREATS[norm]
    result = ATTACKS[name](model, x, labels, threat, key=toys.KEY, **options)
    assert threat.size(result.images - x).max() <= threat.radius + 1e-6
    assert result.images.dtype == np.float32
    if name != "topk":
        chex.assert_trees_all_equal(np.asarray(result.robust), toys.labels_of(model, result.images) == labels)
    return result, distance / threat.radius


@pytest.mark.parametrize("norm", THREATS)
@pytest.mark.parametrize("name", ["autoattack", "fast", "apgd_t", "fab_t"])
@pytest.mark.parametrize("scale", [1, 1000])
def test_the_exact_robust_set(name, norm, scale):
    result, radii = attack_linear(name, norm, scale=scale)
    assert 10 < (radii > 1).sum() < 38
    # Alone, FAB overshoots by design, and the DLR loss is not quite the margin.
    decided = np.abs(radii - 1) > (0 if name in ("autoattack", "fast") else 0.06)
    chex.assert_trees_all_equal(np.asarray(result.robust)[decided], radii[decided] > 1)
    assert not result.warnings


@pytest.mark.parametrize("norm", THREATS)
@pytest.mark.parametrize("name", ["pgd", "apgd_ce", "mifgsm"])
def test_untargeted_attacks_are_exact_on_two_classes_with_saturated_logits(name, norm):
    result, radii = attack_linear(name, norm, classes=2, scale=1000)
    chex.assert_trees_all_equal(np.asarray(result.robust), radii > 1)


@pytest.mark.parametrize(("norm", "reach"), [("linf", 0.95), ("l2", 0.7)])
def test_square_comes_close_without_gradients(norm, reach):
    result, radii = attack_linear("square", norm, classes=2)
    assert (radii < reach).sum() > 5
    assert not result.robust[radii < reach].any()
    assert result.robust[radii > 1].all()


@pytest.mark.parametrize("classes", [2, 3])
def test_few_classes_are_exact_and_labelled(classes):
    result, radii = attack_linear("autoattack", "linf", classes)
    chex.assert_trees_all_equal(np.asarray(result.robust), radii > 1)
    assert result.warnings == (soundness.FEW_CLASSES,)


def test_topk_breaks_what_a_linear_program_can():
    (model, weights, _), radius = toys.linear(3), 0.02
    logits = np.asarray(model(X))
    labels = logits.argmax(1)

    def best_lead(logit, label):
        rivals = [c for c in range(3) if c != label]
        rows = [[*(weights[:, label] - weights[:, c]), 1] for c in rivals]
        bounds = [(-radius, radius)] * len(weights) + [(None, None)]
        return -optimize.linprog([0] * len(weights) + [-1], rows, logit[rivals] - logit[label], bounds=bounds).fun

    lead = np.array([best_lead(*row) for row in zip(logits, labels, strict=True)])
    result, decided = jr.topk(model, X, labels, jr.Threat("linf", radius), key=toys.KEY, k=2), np.abs(lead) > 0.15
    assert 5 < (lead > 0).sum() < 43
    chex.assert_trees_all_equal(np.asarray(result.robust)[decided], lead[decided] < 0)


project = jax.jit(fab.to_hyperplane, static_argnums=3)


@given(st.integers(0, 999), st.floats(-8, 8), st.sampled_from(["linf", "l2"]))
def test_fab_projection_against_bisection(seed, gap, norm):
    rng = np.random.default_rng(seed)
    point, normal = rng.uniform(-0.2, 1.2, 40).clip(0, 1), rng.normal(size=40) * (rng.random(40) < 0.9)
    way = -np.sign(gap) * (np.sign(normal) if norm == "linf" else normal)

    def move(t):
        return np.clip(point + t * way, 0, 1) - point

    reachable = gap * (gap + normal @ move(1e6)) < 0
    t = optimize.brentq(lambda t: gap + normal @ move(t), 0, 1e6) if reachable else 1e6
    chex.assert_trees_all_close(project(point, normal, gap, norm), move(t), atol=2e-4)
