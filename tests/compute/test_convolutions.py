import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

from jaxrobust.compute import cpu_convolution, winograd
from jaxrobust.compute.convolutions import fast_convolutions

NHWC = ("NHWC", "HWIO", "NHWC")


def normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


def assert_same_with_gradients(conv, x, w, **options):
    def everything(conv):
        def outputs(x, w):
            y, pull_back = jax.vjp(conv, x, w)
            return y, *pull_back(normal(*y.shape))

        return jax.jit(outputs)(x, w)

    for ours, theirs in zip(everything(fast_convolutions(conv, **options)), everything(conv), strict=True):
        chex.assert_trees_all_close(ours, theirs, rtol=0, atol=2e-5 * max(1, np.abs(theirs).max()))


pairs = lambda low, high: st.tuples(st.integers(low, high), st.integers(low, high))  # noqa: E731


@given(
    pairs(7, 12),
    pairs(1, 4),
    pairs(1, 3),
    st.tuples(pairs(-1, 3), pairs(-1, 3)),
    st.sampled_from([2, 16, 34]),
    st.data(),
)
def test_any_convolution_and_its_gradients_are_unchanged(size, kernel, strides, padding, channels, data):
    groups = data.draw(st.sampled_from([1, 1, 1, 2, channels]))
    outputs = channels if groups > 1 else data.draw(st.sampled_from([3, 16, 33]))

    def conv(x, w):
        return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=NHWC, feature_group_count=groups)

    assert_same_with_gradients(conv, normal(2, *size, channels), normal(*kernel, channels // groups, outputs))


@pytest.mark.parametrize("short_row", [0, 10**9])
@pytest.mark.parametrize("padding", [(1, 1), (0, 0), (2, 0), (0, 2)])
def test_both_layouts_of_narrow_convolutions(monkeypatch, short_row, padding):
    monkeypatch.setattr(cpu_convolution, "_SHORT_ROW", short_row)
    x, w = normal(3, 5, 7, 4), normal(3, 3, 4, 8)
    expected = lax.conv_general_dilated(x, w, (1, 1), [padding] * 2, dimension_numbers=NHWC)
    found = jax.jit(lambda x, w: cpu_convolution._dense(x, w, (1, 1), (padding, padding), False))(x, w)
    chex.assert_trees_all_close(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    "conv",
    [
        lambda x, w: lax.conv(x, w, (2, 1), "SAME"),
        lambda x, w: lax.conv_general_dilated(x, w, (1, 1), "SAME", rhs_dilation=(2, 2)),
        lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME", dimension_numbers=("NCHW", "OIHW", "NCHW")),
        lambda x, w: lax.conv(x[:, :, 0], w[:, :, 0], (1,), "VALID"),
        lambda x, w: jax.vmap(lambda w: lax.conv(x, w, (1, 1), "VALID"))(jnp.stack([w, -w])),
    ],
    ids=["nchw", "dilated", "transposed", "one_dimensional", "batch_of_kernels"],
)
def test_other_kinds_of_convolution(conv):
    assert_same_with_gradients(conv, normal(2, 4, 7, 6), normal(5, 4, 3, 3))


@pytest.mark.parametrize(("shape", "tile"), [((4, 13, 10, 64), 4), ((8, 3, 4, 64), 2)])
def test_winograd(shape, tile):
    assert winograd.best_tile(shape, 64) == tile

    def conv(x, w):
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=NHWC)

    assert_same_with_gradients(conv, normal(*shape), normal(3, 3, 64, 64), winograd=True)


def nested(x, w):
    conv = jax.jit(jax.checkpoint(lambda x: jnp.tanh(lax.conv(x, w, (1, 1), "SAME"))))
    x = lax.scan(lambda x, _: (conv(x), None), x, length=2)[0]
    return lax.cond(x.sum() > 0, conv, lambda x: -conv(x), x).sum()


def test_nested_calls_and_second_derivatives_keep_the_fast_layout():
    def second(fn):
        return jax.jit(jax.grad(lambda x, w: jnp.square(jax.grad(fn)(x, w)).sum(), (0, 1)))

    inputs = normal(2, 3, 6, 6), 0.3 * normal(3, 3, 3, 3)
    chex.assert_trees_all_close(
        second(fast_convolutions(nested))(*inputs), second(nested)(*inputs), rtol=1e-3, atol=1e-2
    )
    text = second(fast_convolutions(nested)).trace(*inputs).lower(lowering_platforms=("cpu",)).as_text()
    lines = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert lines
    assert all("[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]" in line for line in lines)


def test_vmap_over_either_operand():
    def conv(x, w):
        return lax.conv(x, w, (1, 1), "SAME")

    for axes, inputs in {
        (1, None): (normal(2, 3, 4, 5, 5), normal(2, 4, 3, 3)),
        (None, 0): (normal(2, 4, 5, 5), normal(3, 2, 4, 3, 3)),
    }.items():
        found = jax.jit(jax.vmap(fast_convolutions(conv), axes))(*inputs)
        chex.assert_trees_all_close(found, jax.vmap(conv, axes)(*inputs), atol=1e-4)
