import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import jaxrobust as jr
from tests import toys

X = toys.images(5, low=0, high=1)
LINEAR, WEIGHTS, BIAS = toys.linear(scale=0.3)


def algorithm_1(x, target, alpha, gamma, steps):
    x, t = x.ravel().astype(np.float64), 0
    for _ in range(steps):
        gradient = WEIGHTS @ (softmax((x + t) @ WEIGHTS + BIAS) - np.eye(5)[target]) + 2 * gamma * t
        t = np.clip(x + t - alpha * gradient / np.linalg.norm(gradient), 0, 1) - x
    return t.reshape(toys.SHAPE)


def test_against_the_algorithm_in_numpy():
    result = jr.codip(LINEAR, X, 0.1, 0.5, 4, return_images=True)
    offsets = np.array([[algorithm_1(x, target, 0.1, 0.5, 4) for target in range(5)] for x in X])
    chex.assert_trees_all_close(result.images, X[:, None] + offsets, atol=1e-5)
    distances = np.sqrt(np.square(offsets).sum((2, 3, 4)))
    chex.assert_trees_all_close(result.distances, distances, atol=1e-5)
    chex.assert_trees_all_equal(np.asarray(result.prediction), distances.argmin(1))


@pytest.mark.parametrize("k", [1, 2, 5, 99])
def test_top_k_tries_the_likeliest_classes(k):
    full, top = (jr.codip(LINEAR, X, 0.1, 0.5, 4, top_k) for top_k in (None, k))
    tried = np.argsort(np.argsort(-LINEAR(X))) < k
    chex.assert_trees_all_close(top.distances, np.where(tried, full.distances, np.inf), rtol=1e-6)


def test_zero_gradients_and_ties():
    def constant(images):
        return jnp.zeros((len(images), 1)) + jnp.array([0.0, 2, 2, 1])

    result = jr.codip(constant, X, top_k=3, steps=2)
    chex.assert_trees_all_equal(np.asarray(result.distances), np.tile(np.float32([np.inf, 0, 0, 0]), (5, 1)))
    assert (result.prediction == 1).all()
    scores = jr.Codip.create(jr.as_model(constant, X.shape), X.shape, steps=2)(X)
    assert (scores.argmax(1) == 1).all()


def test_a_model_that_gives_nan_predicts_no_class():
    assert (jr.codip(lambda x: LINEAR(x) * jnp.nan, X, steps=2).prediction == -1).all()


def test_jit_and_batch_size_change_nothing():
    model = toys.classifier()
    eager = jr.codip(model, X, 0.1, 0.5, 2, 3)
    chex.assert_trees_all_close(jax.jit(lambda m, x, a: jr.codip(m, x, a, 0.5, 2, 3))(model, X, 0.1), eager, rtol=1e-4)
    chex.assert_trees_all_equal(jr.codip(model, X[3:4], 0.1, 0.5, 2, 3).distances, eager.distances[3:4])


def test_the_unrolled_gradient_matches_finite_differences():
    defense, x = jr.Codip.create(toys.classifier(), X.shape, 0.05, 0.5, 4), toys.images(1)

    def gap(x):
        scores = defense(x)[0]
        return scores[1] - scores[0]

    gradient = jax.grad(gap)(x)
    direction = gradient / jnp.linalg.norm(gradient)
    slope = (gap(x + 2e-3 * direction) - gap(x - 2e-3 * direction)) / 4e-3
    chex.assert_trees_all_close(slope, jnp.linalg.norm(gradient), rtol=0.02)


def test_the_straight_through_gradient_points_at_the_transformed_image():
    x = toys.images(1)
    defense = jr.Codip.create(jr.as_model(LINEAR, x.shape), x.shape, 0.1, 0.5, 4, gradient="straight_through")
    offset = algorithm_1(x[0], 2, 0.1, 0.5, 4)
    chex.assert_trees_all_close(jax.grad(lambda x: defense(x)[0, 2])(x)[0], offset / np.linalg.norm(offset), atol=1e-3)


def test_defaults_follow_the_image_size():
    model = toys.classifier()
    small, large = (jr.Codip.create(model, (side, side, 3)) for side in (32, 224))
    assert (large.alpha, large.gamma) == pytest.approx((6, 5500 / 150528))
    assert small.alpha < large.alpha


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"steps": 29}, "even"),
        ({"steps": 0}, "even"),
        ({"alpha": -1}, "alpha"),
        ({"gamma": -1}, "gamma"),
        ({"gamma": 300}, "300/144 = 2.083"),
        ({"top_k": 0}, "top_k"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(jr.InputError, match=cause):
        jr.codip(LINEAR, X, **settings)
