import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrobust as jr
from tests import toys

X = toys.images(6)


def stats(mean, var):
    return {"layer": {"mean": np.float32([mean]), "var": np.float32([var])}}


@given(st.floats(0, 1), st.floats(0, 10), st.floats(0, 10))
def test_equation_5_mixes_standard_deviations(rho, train, test):
    mixed = rho * test + (1 - rho) * train
    chex.assert_trees_all_close(
        jr.merge_stats(stats(train, train**2), stats(test, test**2), rho), stats(mixed, mixed**2), rtol=1e-5, atol=1e-6
    )
    chex.assert_trees_all_close(
        jr.merge_stats(stats(0, train), stats(0, test), rho, mix="variance"), stats(0, mixed), rtol=1e-5, atol=1e-6
    )


def test_rho_0_is_the_model_and_rho_1_is_training_mode():
    model = toys.classifier()
    chex.assert_trees_all_equal(jr.adapt_bn(model, X, 0).batch_stats, model.batch_stats)
    training, _ = model.module.apply(model.variables, model.normalize(X), train=True, mutable=True)
    chex.assert_trees_all_close(jr.adapt_bn(model, X, 1)(X), training, jr.AdaptiveBN.create(model, 1)(X), atol=2e-5)


def test_the_default_rho_follows_the_batch_and_padding_stays_out():
    model, padded = toys.classifier(), np.concatenate([X, np.zeros_like(X[:2])])
    expected = jr.adapt_bn(model, X, 6 / 22).batch_stats
    chex.assert_trees_all_close(jr.adapt_bn(model, X).batch_stats, expected, atol=1e-6)
    chex.assert_trees_all_close(jr.adapt_bn(model, padded, mask=np.arange(8) < 6).batch_stats, expected, atol=1e-6)


def test_under_jit_with_a_traced_rho():
    found = jax.jit(lambda model, x, rho: jr.adapt_bn(model, x, rho)(x))(toys.classifier(), X, 0.3)
    chex.assert_trees_all_close(found, jr.adapt_bn(toys.classifier(), X, 0.3)(X), atol=1e-5)


class Wrapped(nn.Module):
    how: str

    @nn.compact
    def __call__(self, x):
        if self.how == "twice":
            layer = nn.BatchNorm(True)
            x = layer(nn.relu(layer(x)))
        elif self.how == "home_made":
            x = nn.BatchNorm(True)(x) - self.variable("batch_stats", "mean", np.zeros, 3).value
        elif self.how != "none":
            x = getattr(nn, self.how)(nn.BatchNorm)(True)(x)
        return nn.Dense(3)(x.mean((1, 2)))


@pytest.mark.parametrize(
    ("how", "cause"), [("none", "no batch norm"), ("home_made", "missed"), ("twice", "more than once")]
)
def test_a_layer_that_cannot_be_adapted_is_an_error(how, cause):
    with pytest.raises(jr.InputError, match=cause):
        jr.adapt_bn(toys.classifier(Wrapped(how)), X)


@pytest.mark.parametrize("how", ["remat", "jit"])
def test_lifted_layers_adapt_or_fail_loudly(how):
    model = toys.classifier(Wrapped(how))
    model.module.apply(model.variables, X, mutable=["batch_stats"])
    for rho in (0.0, 1.0):
        try:
            mean, _ = jax.tree.leaves(jr.adapt_bn(model, X, rho).batch_stats)
        except jr.InputError as error:
            assert how == "jit"
            assert "nn.jit" in str(error)
        else:
            expected = model.normalize(X).mean((0, 1, 2)) if rho else jax.tree.leaves(model.batch_stats)[0]
            chex.assert_trees_all_close(mean, expected, atol=1e-5)
    assert np.isfinite(model.module.apply(model.variables, X, mutable=["batch_stats"])[0]).all()


@pytest.mark.parametrize("rho", [-0.1, 1.1, float("nan")])
def test_rho_outside_0_and_1(rho):
    with pytest.raises(jr.InputError, match="rho"):
        jr.adapt_bn(toys.classifier(), X, rho)
    with pytest.raises(jr.InputError, match="rho"):
        jr.merge_stats(stats(0, 1), stats(0, 1), rho)


def test_a_plain_function_or_unlike_trees_are_refused():
    with pytest.raises(jr.InputError, match="Classifier"):
        jr.adapt_bn(toys.linear()[0], X)
    with pytest.raises(jr.InputError, match="same network"):
        jr.merge_stats(stats(0, 1), {}, 0.5)
