import chex
import jax
import numpy as np
import pytest
from scipy.special import expit

import jaxrobust as jr
from jaxrobust.defenses.drq import Drq
from jaxrobust.defenses.rsmooth import RSmooth
from tests import toys

X = toys.images(5)


def test_tte_averages_ten_distinct_views():
    model = toys.classifier()
    tte = jr.defend(model, "tte", X.shape)
    padded = np.pad(X, [(0, 0), (4, 4), (4, 4), (0, 0)])
    crops = [padded[:, top : top + 6, left : left + 8] for top, left in tte.corners]
    assert len(set(tte.corners)) == 5
    chex.assert_trees_all_equal(crops[0], X)
    expected = np.mean([model(view) for crop in crops for view in (crop, crop[:, :, ::-1])], 0)
    chex.assert_trees_all_close(tte(X), expected, atol=1e-5)


def test_rsmooth_approaches_the_expected_probability():
    linear, weights, _ = toys.linear(2)
    smoothed = RSmooth.create(jr.as_model(linear, X.shape), 0.1, 4000)
    spread, gaps = 0.1 * np.linalg.norm(weights[:, 1] - weights[:, 0]), np.diff(linear(X))
    nodes, masses = np.polynomial.hermite_e.hermegauss(40)
    expected = expit(gaps + spread * nodes) @ masses / masses.sum()
    chex.assert_trees_all_close(np.exp(smoothed(X, toys.KEY)[:, 1]), expected, atol=0.02)
    with pytest.raises(jr.InputError, match="key"):
        smoothed(X)


@pytest.mark.parametrize(("norm", "radius", "dual"), [("linf", 16 / 255, 1), ("l2", 1.0, 2)])
def test_drq_on_a_linear_model_moves_one_radius_into_its_own_class(norm, radius, dual):
    shape = (16, 16, 3)
    (linear, weights, _), x = toys.linear(2, shape), toys.images(5, shape)
    drq, gaps = Drq.create(jr.as_model(linear, shape), shape, norm), np.diff(linear(x))
    expected = gaps + np.sign(gaps) * radius * np.linalg.norm(weights[:, 1] - weights[:, 0], dual)
    chex.assert_trees_all_close(np.diff(drq(x)), expected, rtol=1e-3)
    chex.assert_trees_all_close(jax.grad(lambda x: drq(x)[0, 1])(x[:1]).ravel(), weights[:, 1], atol=1e-5)


def test_composition_adapts_and_then_transforms():
    model, settings = toys.classifier(), jr.DefenseSettings(rho=0.5, codip_steps=2)
    expected = -jr.codip(jr.adapt_bn(model, X, 0.5), X, steps=2).distances
    chex.assert_trees_all_close(jr.defend(model, "adaptive_bn+codip", X.shape, settings)(X), expected, rtol=1e-5)


def test_calibration_freezes_the_statistics():
    frozen = jr.defend(
        toys.classifier(), "adaptive_bn", X.shape, jr.DefenseSettings(calibration=toys.images(9, seed=5))
    )
    assert not frozen.depends_on_batch
    chex.assert_trees_all_equal(frozen(X[:1]), frozen(X)[:1])


@pytest.mark.parametrize(("name", "cause"), [("codip+adaptive_bn", "first"), ("magic", "Choose from")])
def test_bad_names(name, cause):
    with pytest.raises(jr.InputError, match=cause):
        jr.defend(toys.classifier(), name, X.shape)
