"""Compares a converted classifier with a PyTorch model, for check_zoo.py and the tests."""

import jax
import numpy as np
import torch

TOLERANCE = 1e-4


@torch.no_grad()
def randomize(net):
    """Moves every tensor that starts as a constant, such as a batch-norm statistic, away from it."""
    for name, tensor in net.state_dict().items():
        leaf = name.rpartition(".")[2]
        scales = leaf.startswith(("running_var", "gamma", "temperature"))
        if scales or (leaf == "weight" and tensor.ndim == 1):
            tensor.uniform_(0.5, 1.5)
        elif leaf in ("bias", "running_mean", "cls_token"):
            tensor.normal_(0, 0.2)
    return net.eval().requires_grad_(False)


def relative_error(ours, theirs):
    return float(np.abs(np.asarray(ours) - theirs).max() / np.abs(theirs).max())


def torch_logits(net, images):
    return net(torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()).numpy()


def errors(model, net, images):
    """Relative errors of the logits and of the input gradient of a random sum of them, in the images' dtype.

    In float32, one ReLU that rounds to the other side of zero can move a gradient by more than the tolerance.
    """
    inputs = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous().requires_grad_()
    logits = net.to(inputs.dtype)(inputs)
    direction = np.random.default_rng(0).normal(size=logits.shape).astype(images.dtype)
    logits.backward(torch.from_numpy(direction))

    @jax.jit
    def ours(model, images):
        scores, pull_back = jax.vjp(lambda images: model.forward(images, None), images)
        return scores, pull_back(direction)[0]

    with jax.enable_x64(images.dtype == np.float64):
        scores, gradient = ours(jax.tree.map(lambda leaf: np.asarray(leaf, images.dtype), model), images)
    return (
        relative_error(scores, logits.detach().numpy()),
        relative_error(gradient, inputs.grad.permute(0, 2, 3, 1).numpy()),
    )
