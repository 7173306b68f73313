"""Small models whose right answers are known."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import jaxrobust as jr
from jaxrobust.models import ResNet

KEY = jax.random.key(0)
SHAPE = (6, 8, 3)


def _affine(weights, bias, images):
    return images.reshape(len(images), -1) @ weights + bias


def linear(classes=5, shape=SHAPE, scale=1.0, seed=0):
    """A linear classifier, its weights, and its bias, which centres the logits on a grey image."""
    weights = np.random.default_rng(seed).normal(size=(np.prod(shape), classes)).astype(np.float32) * scale
    bias = -0.5 * weights.sum(0)
    return jax.tree_util.Partial(_affine, weights, bias), weights, bias


def images(count, shape=SHAPE, seed=1, low=0.2, high=0.8):
    return np.random.default_rng(seed).uniform(low, high, (count, *shape)).astype(np.float32)


def boundary_distance(weights, bias, x, norm):
    """The prediction of a linear classifier, and the exact distance to its boundary away from the edges of [0, 1]."""
    logits = x.reshape(len(x), -1).astype(np.float64) @ weights + bias
    labels = logits.argmax(1)
    normals = np.linalg.norm(weights.T[labels][:, None] - weights.T, 1 if norm == "linf" else 2, axis=2)
    gaps = logits.max(1, keepdims=True) - logits
    return labels, np.where(normals > 0, gaps / np.maximum(normals, 1e-30), np.inf).min(1)


class SmallNet(nn.Module):
    classes: int = 4

    @nn.compact
    def __call__(self, x, train=False):
        for stride in (1, 2):
            x = nn.swish(nn.BatchNorm(not train, momentum=0.9)(nn.Conv(6, (3, 3), stride)(x)))
        return nn.Dense(self.classes)(x.reshape(len(x), -1))


@functools.cache
def classifier(module=None, shape=SHAPE, seed=0):
    """Random weights and random, non-trivial statistics, drawn without compiling anything."""
    module, rng = module or SmallNet(), np.random.default_rng(seed)

    def draw(path, leaf):
        if path[-1].key in ("var", "scale"):
            return rng.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        fan_in = np.prod(leaf.shape[:-1]) if leaf.ndim > 1 else 100
        return (rng.normal(size=leaf.shape) * np.sqrt(2 / fan_in)).astype(np.float32)

    shapes = jax.eval_shape(module.init, KEY, jnp.zeros((1, *shape)))
    return jr.Classifier(module, jax.tree.map_with_path(draw, shapes), mean=(0.5,) * 3, std=(0.2,) * 3)


def tiny_resnet(seed=0):
    """A member of a built-in family, which a binary can load, with predictions that vary between images."""
    model = classifier(ResNet(classes=4, blocks=(1,), width=4), seed=seed)
    model = jr.adapt_bn(model, images(64), 1.0)
    head = {**model.params["fc"], "bias": model.params["fc"]["bias"] - np.asarray(model(images(64))).mean(0)}
    return model.replace(variables={**model.variables, "params": {**model.params, "fc": head}})


def labels_of(model, x):
    return np.asarray(model(x)).argmax(1)
