import chex
import flax.linen as nn
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrobust as jr
from jaxrobust.inputs import as_images
from tests import toys

RAMP = np.broadcast_to(np.linspace(0, 1, 32, dtype=np.float32)[:, None, None], (4, 32, 32, 3))
BAD = {
    "255": RAMP * 255,
    "normalised": (RAMP - 0.47) / 0.25,
    "NCHW": RAMP.transpose(0, 3, 1, 2),
    "NaN": np.where(RAMP > 0.9, np.nan, RAMP),
    "image\\[None\\]": RAMP[0],
    "no images": RAMP[:0],
    "uint8": (RAMP * 255).astype(np.int64),
}
CALLS = {
    "model": lambda model, x: model(x),
    "codip": jr.codip,
    "adapt_bn": jr.adapt_bn,
    "pgd": lambda model, x: jr.pgd(model, x, np.zeros(4, int), jr.Threat("l2", 1), key=toys.KEY),
    "certify": lambda model, x: jr.certify(model, x, 0.25, 100, key=toys.KEY),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("cause", BAD)
def test_bad_images_are_named(call, cause):
    with pytest.raises(jr.InputError, match=cause):
        CALLS[call](toys.classifier(), BAD[cause])


def test_uint8_is_the_same_as_float():
    pixels = (toys.images(3) * 255).astype(np.uint8)
    chex.assert_trees_all_equal(toys.classifier()(pixels), toys.classifier()(pixels / 255))


def test_rounding_error_is_forgiven():
    assert as_images(RAMP - 3e-8).min() == 0


@given(st.floats(0.01, 4), st.integers(0, 99))
def test_noise_of_any_size_is_accepted(sigma, seed):
    noisy = RAMP + np.float32(sigma) * np.random.default_rng(seed).standard_normal(RAMP.shape, np.float32)
    chex.assert_trees_all_equal(as_images(noisy, noisy=True), noisy)


@pytest.mark.parametrize(("mean", "std"), [(0.47, 0.25), (0.5, 0.5)])
def test_normalised_photos_are_not_mistaken_for_noise(cifar, mean, std):
    with pytest.raises(jr.InputError, match="normalised"):
        as_images((cifar[0][:4] - mean) / std, noisy=True)


@pytest.mark.parametrize("labels", [[0, 4], [-1, 0], [0.5, 1], [[0, 1], [1, 0]], ["cat", "dog"]])
def test_bad_labels(labels):
    with pytest.raises(jr.InputError, match="Labels"):
        jr.pgd(toys.classifier(), toys.images(2), labels, jr.Threat("l2", 1), key=toys.KEY)


def test_a_module_in_training_mode_is_refused():
    model = toys.classifier().replace(kwargs={"train": True})
    for call in (model, lambda x: jr.adapt_bn(model, x)):
        with pytest.raises(jr.InputError, match="training mode"):
            call(toys.images(2))


def test_wrong_channels_size_or_output():
    with pytest.raises(jr.InputError, match="channels"):
        toys.classifier()(toys.images(2, (6, 8, 1)))
    with pytest.raises(jr.InputError, match="do not fit"):
        toys.classifier()(toys.images(2, (12, 8, 3)))
    with pytest.raises(jr.InputError, match=r"\(batch, classes\)"):
        toys.classifier(nn.Conv(2, (1, 1)))(toys.images(2))


def test_a_function_is_traced_again_when_what_it_closes_over_changes():
    state, x = {"weights": toys.linear()[1]}, toys.images(4)

    def model(images):
        return (images.reshape(len(images), -1) - 0.5) @ state["weights"]

    before = jr.codip(model, x, 0.05, 0.1, 2).distances
    state["weights"] = state["weights"][:, ::-1].copy()
    chex.assert_trees_all_close(jr.codip(model, x, 0.05, 0.1, 2).distances, before[:, ::-1], rtol=1e-4)
