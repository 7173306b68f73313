"""The reference ResNet-20 against PyTorch's saved outputs."""

import chex
import jax
import numpy as np
import optax
import pytest

import jaxrobust as jr

SETTINGS = {"alpha": 0.3, "gamma": 300 / 3072}


def test_logits(reference_model, cifar, golden):
    chex.assert_trees_all_close(reference_model(cifar[0][:256]), golden["logits"], rtol=0, atol=5e-5)


def test_input_gradients(reference_model, cifar, golden):
    def loss(images):
        return optax.softmax_cross_entropy_with_integer_labels(reference_model(images), cifar[1][:8]).sum()

    expected = golden["input_grad"]
    chex.assert_trees_all_close(jax.grad(loss)(cifar[0][:8]), expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def test_adapted_logits(reference_model, cifar, golden):
    images = cifar[0][:256]
    chex.assert_trees_all_close(
        jr.adapt_bn(reference_model, images, 1.0)(images), golden["adapted_logits"], rtol=0, atol=5e-5
    )


def test_codip_after_two_steps(reference_model, cifar, golden):
    error = np.abs(
        jr.codip(reference_model, cifar[0][:64], steps=2, **SETTINGS).distances / golden["codip_distances_2"] - 1
    )
    # A ReLU that rounds to the other side of zero moves a row or two.
    assert np.quantile(error, 0.99) < 1e-4
    assert error.max() < 1e-3


@pytest.mark.slow
def test_codip_after_thirty_steps(reference_model, cifar, golden):
    result, expected = jr.codip(reference_model, cifar[0][:64], **SETTINGS), golden["codip_distances_30"]
    assert np.median(np.abs(result.distances / expected - 1)) < 1e-5
    chex.assert_trees_all_equal(np.asarray(result.prediction), expected.argmin(1))
