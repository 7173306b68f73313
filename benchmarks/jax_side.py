"""The jaxrobust side of each benchmark. Each job returns a verdict for each image, as the peer's does."""

import functools

import flax.linen as nn
import jax
import numpy as np
import optax

import jaxrobust as jr
from jaxrobust import models, training
from jaxrobust.attacks.pgd import Pgd
from jaxrobust.attacks.search import Goal
from jaxrobust.model import no_keys
from jaxrobust.training import loop, step


class OwnModel(nn.Module):
    """What a user might write, with nothing from jaxrobust."""

    @nn.compact
    def __call__(self, x):
        for width, stride in ((32, 1), (32, 1), (64, 2), (64, 1), (128, 2), (128, 1)):
            x = nn.relu(nn.BatchNorm(use_running_average=True)(nn.Conv(width, (3, 3), stride)(x)))
        return nn.Dense(10)(x.mean((1, 2)))


MODULES = {
    "own": OwnModel(),
    "preact18": models.PreActResNet(),
    "wrn28_10": models.PreActResNet(blocks=(4, 4, 4), widths=(160, 320, 640), stem_width=16),
    "resnet50": models.ResNet(1000, (3, 4, 6, 3), 64, 1, "imagenet", "projection"),
    "xcit_s": models.XCiT(),
}


def prepare(name, images, labels, tuned):
    if name not in MODULES:
        return jr.load(name), images, labels
    rng = np.random.default_rng(0)

    def draw(leaf):
        fan_in = np.prod(leaf.shape[:-1])
        return np.float32(
            rng.normal(size=leaf.shape) / np.sqrt(fan_in) if leaf.ndim > 1 else rng.uniform(0.3, 0.6, leaf.shape)
        )

    variables = jax.tree.map(draw, jax.eval_shape(MODULES[name].init, jax.random.key(0), images[:1]))
    return jr.Classifier(MODULES[name], jax.device_put(variables)), images, labels


def forward(model, x, y):
    return np.asarray(model(x)).argmax(1) == y


def adaptive_bn(model, x, y):
    return jr.evaluate(model, jr.from_arrays(x, y), jr.Evaluation(["adaptive_bn"], jr.DefenseSettings(rho=1.0))).arrays[
        "correct_0"
    ]


def gradient(model, x, y, steps=4):
    goals = Goal(y.astype(np.int32), np.full(len(x), -1, np.int32), no_keys(len(x)))
    found = Pgd(steps - 1, 2 / 255).run_all(model, jr.Threat("linf", 8 / 255), x, goals, np.arange(len(x)))
    return (found.point != x).any((1, 2, 3))


@jax.jit
def _plain_gradient(model, x, y):
    def loss(x):
        return optax.softmax_cross_entropy_with_integer_labels(model.module.apply(model.variables, x), y).sum()

    return jax.grad(loss)(x)


def bare_gradients(model, x, y):
    """CODIP's 300 gradients for each image, by plain `jax.grad` outside any loop."""
    for image in x:
        for _ in range(30):
            found = _plain_gradient(model, image[None].repeat(10, 0), np.arange(10)).block_until_ready()
    return np.full(len(x), np.isfinite(found).all())


def codip(model, x, y):
    return np.asarray(jr.codip(model, x, 0.3, 300 / 3072).prediction) == y


def autoattack(model, x, y, threat="linf:8/255"):
    return jr.autoattack(model, x, y, jr.Threat.parse(threat), key=jax.random.key(0)).robust


def fast(model, x, y, threat="linf:8/255"):
    return jr.fast(model, x, y, jr.Threat.parse(threat), key=jax.random.key(0)).robust


def certify(model, x, y):
    found = jr.certify(model, x, 0.25, 1000, key=jax.random.key(0))
    return (found.prediction == y) & (found.radius >= 0.25)


@functools.cache
def _training_step():
    optimizer, mesh = training.Schedule(learning_rate=0.01).build(1000), jax.sharding.Mesh(jax.devices(), "groups")
    return optimizer, mesh, step.make_step(optimizer, training.Augmentation(), mesh)


def train(model, x, y):
    (optimizer, mesh, advance), data, hits = _training_step(), jr.from_arrays(x, y), []
    state, method = optimizer.init(model.params), training.Adversarial.fgsm(jr.Threat("linf", 8 / 255))
    model, state = jax.device_put((model, state), jax.NamedSharding(mesh, jax.P()))
    for rows in np.arange(len(x)).reshape(-1, 128):
        model, state, metrics = advance(model, state, method, loop.shard(data, rows, (0, 0), mesh))
        hits.append(float(metrics[1]))
    return np.array(hits)
