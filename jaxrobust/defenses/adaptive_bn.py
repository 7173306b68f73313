"""Adaptive batch norm: re-estimate each layer's statistics on test images (Nandy et al., arXiv 2102.05096)."""

import collections
from collections.abc import Callable
from typing import Any

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrobust.classifier import Classifier
from jaxrobust.compute import compiling
from jaxrobust.defenses.base import Defense
from jaxrobust.errors import InputError
from jaxrobust.inputs import as_images

# By default the training statistics count as this many images (Schneider et al., 2020).
_PRIOR_IMAGES = 16


def merge_stats(train_stats: Any, test_stats: Any, rho: Any, *, mix: str = "std") -> Any:
    """Equation 5, on two `batch_stats` trees of the same structure:

        mean = rho * test_mean + (1 - rho) * train_mean,    std = rho * test_std + (1 - rho) * train_std

    The trees hold variances, as does the result. `mix="variance"` mixes those instead, as Schneider et al. do.
    """
    check_settings(rho, mix)
    train_stats, test_stats = flax.core.unfreeze(train_stats), flax.core.unfreeze(test_stats)
    if jax.tree.map(np.shape, train_stats) != jax.tree.map(np.shape, test_stats):
        raise InputError("The two trees differ in layers or shapes. Pass `batch_stats` of the same network.")

    def merge(path: Any, train: jax.Array, test: jax.Array) -> jax.Array:
        if mix == "std" and getattr(path[-1], "key", None) == "var":
            # The square, expanded: exact at rho 0 and 1, with a finite gradient at a dead channel.
            cross = _sqrt(train) * _sqrt(test)
            return rho**2 * test + 2 * rho * (1 - rho) * cross + (1 - rho) ** 2 * train
        return rho * test + (1 - rho) * train

    return jax.tree.map_with_path(merge, train_stats, test_stats)


def adapt_bn(
    model: Classifier, images: Any, rho: float | None = None, *, mix: str = "std", mask: Any = None
) -> Classifier:
    """Returns a new, frozen classifier whose batch-norm statistics are merged with those of `images`.

    It takes one forward pass over the whole batch, in which each layer sees the output of layers that are
    already adapted. The variance is the biased one.

    Args:
      model: a classifier whose linen module uses `nn.BatchNorm`.
      images: (batch, H, W, C) in [0, 1], or uint8. Added noise need not be clipped.
      rho: the weight of the new statistics. The default, n / (n + 16) for n images, is safe for any n.
      mix: see `merge_stats`.
      mask: (batch,), False for padding rows, which stay out of the statistics.
    """
    return AdaptiveBN.create(model, rho, mix).adapt(as_images(images, noisy=True), mask)[1]


class AdaptiveBN(Defense):
    """A classifier that adapts afresh to each batch, so that an image's scores depend on its companions."""

    model: Classifier
    rho: Any
    mix: str = struct.field(pytree_node=False)

    @classmethod
    def create(cls, model: Any, rho: float | None = None, mix: str = "std") -> "AdaptiveBN":
        """Checks the settings, which are those of `adapt_bn`."""
        if not isinstance(model, Classifier):
            raise InputError(
                f"Adaptive batch norm cannot see the layers of a {type(model).__name__}. "
                "Pass a jaxrobust.Classifier(module, variables)."
            )
        if not jax.tree.leaves(model.batch_stats):
            raise InputError("This model has no batch norm layer to adapt. Use another defence, such as CODIP.")
        check_settings(rho, mix)
        return cls(model, None if rho is None else rho * 1.0, mix)

    def adapt(self, images: Any, mask: Any = None) -> tuple[jax.Array, Classifier]:
        """The logits of checked images under their own statistics, and the classifier frozen at those."""
        if mask is not None and not isinstance(mask, jax.core.Tracer):
            mask = np.asarray(mask, bool)
            if mask.shape != (len(images),) or not mask.any():
                raise InputError(f"The mask must have shape ({len(images)},) and keep at least one image.")
        if jax.local_device_count() > 1 and not compiling.is_traced(self, images, mask):
            logits, stats = jax.device_get(compiling.run(_adapt, *_spread(self, images, mask)))
            logits = logits[: len(images)]
        else:
            logits, stats = compiling.run(_adapt, self, images, mask)
        return logits, self.model.with_stats(stats)

    @property
    def depends_on_batch(self) -> bool:
        return True

    def frozen(self, images: Any) -> Classifier:
        return self.adapt(images)[1]

    def scores(self, images: Any, keys: Any) -> Any:
        logits = self.adapt(images)[0]
        return logits if isinstance(logits, jax.core.Tracer) else np.asarray(logits)


def _spread(defense: AdaptiveBN, images: np.ndarray, mask: np.ndarray | None) -> tuple[Any, ...]:
    """Shards one batch over this host's devices. The moments still span all of it, and none of the padding."""
    mesh = jax.sharding.Mesh(jax.local_devices(), "images")
    padding = -len(images) % mesh.size
    if padding:
        mask = np.pad(np.ones(len(images), bool) if mask is None else mask, (0, padding))
        images = np.pad(images, [(0, padding), (0, 0), (0, 0), (0, 0)])
    rows = jax.device_put((images, mask), jax.NamedSharding(mesh, jax.P("images")))
    return jax.device_put(defense, jax.NamedSharding(mesh, jax.P())), *rows


def _adapt(defense: AdaptiveBN, images: jax.Array, mask: jax.Array | None) -> tuple[jax.Array, Any]:
    model, count = defense.model, len(images) if mask is None else mask.sum()
    rho = count / (count + _PRIOR_IMAGES) if defense.rho is None else defense.rho
    calls: collections.Counter[tuple[str, ...]] = collections.Counter()

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if isinstance(layer, nn.BatchNorm) and context.method_name == "__call__":
            calls[layer.path] += 1
            stored: dict[str, Any] = {name: layer.get_variable("batch_stats", name) for name in ("mean", "var")}
            measured = _moments(args[0] if args else kwargs["x"], layer.axis, mask)
            for name, value in merge_stats(stored, measured, rho, mix=defense.mix).items():
                layer.put_variable("batch_stats", name, value.astype(stored[name].dtype))
        return call(*args, **kwargs)

    # A plain pass first. It rejects a module in training mode, which would ignore the statistics.
    model.classes(images.shape)
    with nn.intercept_methods(intercept):
        logits, updated = model.module.apply(
            model.variables, model.normalize(images), mutable=["batch_stats"], **model.kwargs
        )
    _check_coverage(model.batch_stats, calls)
    return jnp.asarray(logits, jnp.float32), updated["batch_stats"]


def _moments(x: jax.Array, feature_axes: Any, mask: jax.Array | None) -> dict[str, jax.Array]:
    features = {axis % x.ndim for axis in np.atleast_1d(feature_axes)}
    axes = tuple(axis for axis in range(x.ndim) if axis not in features)
    if mask is not None and len(x) != len(mask):
        raise InputError("A batch norm layer's first axis is not the batch, so no mask can apply. Drop the padding.")
    where = None if mask is None else mask.reshape(-1, *[1] * (x.ndim - 1))
    x = x.astype(jnp.float32)
    mean = x.mean(axes, where=where, keepdims=True)
    return {"mean": mean.squeeze(axes), "var": jnp.square(x - mean).mean(axes, where=where)}


def _check_coverage(batch_stats: Any, calls: collections.Counter[tuple[str, ...]]) -> None:
    for path in {path[:-1] for path in flax.traverse_util.flatten_dict(batch_stats)}:
        if calls[path] > 1:
            raise InputError(
                f"The batch norm layer {'/'.join(path)!r} is called more than once, so no one set of statistics "
                "fits it. Give each call a layer of its own."
            )
        if not calls[path]:
            raise InputError(
                f"Adaptive batch norm missed the layer {'/'.join(path)!r}. It reaches each nn.BatchNorm that the "
                "forward pass calls: remove any nn.jit around it, or drop statistics that are never used."
            )


def check_settings(rho: Any, mix: str) -> None:
    """Refuses a rho outside [0, 1] or an unknown mix."""
    if rho is not None and not isinstance(rho, jax.core.Tracer) and not 0 <= rho <= 1:
        raise InputError(f"rho is {rho}. It weighs the test statistics, so give a value in [0, 1].")
    if mix not in ("std", "variance"):
        raise InputError(f"Unknown mix {mix!r}. Use 'std' (equation 5) or 'variance'.")


def _sqrt(x: jax.Array) -> jax.Array:
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)
