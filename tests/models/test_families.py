import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrobust as jr
from jaxrobust.models import FAMILIES, PreActResNet, ResNet, XCiT
from jaxrobust.models.layers import max_pool

SMALL = {
    "ResNet": ResNet(3, (1, 1), 4, bottleneck=2, stem="imagenet", shortcut="projection"),
    "PreActResNet": PreActResNet(3, (1, 1), (4, 8), 4, stride_padding="end", head="cosine", standardize=True),
    "XCiT": XCiT(3, width=8, depth=1, heads=2, class_depth=1, stem_strides=(1, 2)),
}
IMAGES = np.random.default_rng(0).random((4, 9, 9, 3), np.float32)


def random_variables(module):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(module.init, jax.random.key(0), IMAGES)
    return jax.tree.map(lambda leaf: rng.uniform(0.1, 0.5, leaf.shape).astype(np.float32), shapes)


@pytest.mark.parametrize(
    ("module", "parameters"),
    [
        (ResNet(), 269_722),
        (ResNet(1000, (2, 2, 2, 2), 64, 0, "imagenet", "projection"), 11_689_512),
        (ResNet(1000, (3, 4, 6, 3), 64, 2, "imagenet", "projection"), 68_883_240),
        (PreActResNet(), 11_172_170),
        (PreActResNet(10, (4, 4, 4), (160, 320, 640), 16), 36_479_194),
        (XCiT(), 26_253_304),
    ],
)
def test_full_sizes_have_the_published_parameter_counts(module, parameters):
    shapes = jax.eval_shape(module.init, jax.random.key(0), IMAGES)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == parameters


@pytest.mark.parametrize("family", FAMILIES)
def test_a_training_step_moves_the_statistics_a_tenth_of_the_way_to_the_adapted_ones(family):
    module = SMALL[family]
    variables = random_variables(module)
    step = jax.jit(lambda variables: module.apply(variables, IMAGES, train=True, mutable="batch_stats"))
    logits, updated = step(variables)
    adapted = jr.adapt_bn(jr.Classifier(module, variables), IMAGES, rho=1.0).batch_stats
    expected = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, variables["batch_stats"], adapted)
    chex.assert_shape(logits, (4, 3))
    chex.assert_trees_all_close(updated["batch_stats"], expected, rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_options_survive_saving(family, tmp_path):
    model = jr.Classifier(SMALL[family], random_variables(SMALL[family]))
    jr.save(model, tmp_path / "model")
    loaded = jr.load(tmp_path / "model")
    assert loaded.module == model.module
    chex.assert_trees_all_equal(jax.device_get(loaded.variables), model.variables)


def test_a_flat_image_has_a_finite_gradient_through_standardisation():
    module = SMALL["PreActResNet"]
    variables = random_variables(module)
    gradient = jax.jit(jax.grad(lambda x: module.apply(variables, x).sum()))(jnp.zeros((1, 8, 8, 3)))
    chex.assert_tree_all_finite(gradient)


def test_a_misspelt_option_is_refused():
    with pytest.raises(jr.InputError, match="Unknown shortcut 'project'"):
        ResNet(shortcut="project")


@pytest.mark.parametrize("shape", [(6, 8), (7, 5), (1, 2)])
def test_max_pool_equals_the_windowed_maximum(shape):
    x = np.random.default_rng(0).normal(size=(2, *shape, 3)).astype(np.float32)
    chex.assert_trees_all_equal(jax.jit(max_pool)(x), nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))))


def test_max_pool_gives_a_tie_to_the_first_pixel_in_row_major_order():
    x = jnp.array([[0.0, 1.0], [1.0, 1.0]]).reshape(1, 2, 2, 1)
    gradient = jax.jit(jax.grad(lambda x: max_pool(x).sum()))(x)
    np.testing.assert_array_equal(gradient.squeeze(), [[0, 1], [0, 0]])
