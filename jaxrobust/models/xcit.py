"""Cross-covariance image transformers (El-Nouby et al., arXiv 2106.09681), in timm's form."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.models.layers import batch_norm, conv, gelu, unit_length


class XCiT(nn.Module):
    """Maps (B, H, W, C) to (B, classes). The defaults give XCiT-S12 with 16-pixel patches.

    Attributes:
      depth: the number of cross-covariance blocks.
      class_depth: the number of class-attention blocks after them.
      stem_strides: one 3x3 convolution for each; their product is the patch size. CIFAR uses (1, 1, 2, 2).
      tokens_norm: whether class attention's second layer norm also covers the patches.
    """

    classes: int = 1000
    width: int = 384
    depth: int = 12
    heads: int = 8
    class_depth: int = 2
    stem_strides: tuple[int, ...] = (2, 2, 2, 2)
    tokens_norm: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        for i, stride in enumerate(self.stem_strides):
            width = self.width >> (len(self.stem_strides) - 1 - i)
            x = conv(width, 3, stride, name=f"stem{i}_conv")(gelu(x) if i else x)
            x = batch_norm(train, f"stem{i}_bn")(x)
        x = x + nn.Conv(self.width, (1, 1), name="position")(_fourier_features(*x.shape[1:3]).astype(x.dtype))
        for i in range(self.depth):
            x = _Block(self.heads, name=f"blocks_{i}")(x, train)
        token = self.param("cls_token", nn.initializers.truncated_normal(0.02), (1, 1, self.width))
        token, patches = jnp.tile(token, (len(x), 1, 1)), x.reshape(len(x), -1, self.width)
        for i in range(self.class_depth):
            block = _ClassBlock(self.heads, self.tokens_norm, name=f"cls_attn_blocks_{i}")
            token, patches = block(token, patches)
        return nn.Dense(self.classes, name="head")(_layer_norm("norm")(token[:, 0]))


class _Block(nn.Module):
    """Attention between channels, depthwise mixing of neighbours, and an MLP, on (B, H, W, width)."""

    heads: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        width = x.shape[3]
        gamma = {i: self.param(f"gamma{i}", nn.initializers.ones, (width,)) for i in (1, 2, 3)}
        x = x + gamma[1] * self._attend(_layer_norm("norm1")(x))
        y = _depthwise(width, "local_mp_conv1")(_layer_norm("norm3")(x))
        x = x + gamma[3] * _depthwise(width, "local_mp_conv2")(batch_norm(train, "local_mp_bn")(gelu(y)))
        return x + gamma[2] * _mlp(_layer_norm("norm2")(x))

    @nn.nowrap
    def _attend(self, x: jax.Array) -> jax.Array:
        width = x.shape[3]
        temperature = self.param("attn_temperature", nn.initializers.ones, (self.heads, 1, 1))
        qkv = nn.Dense(3 * width, name="attn_qkv")(x).reshape(len(x), -1, 3, self.heads, width // self.heads)
        q, k, v = jnp.unstack(qkv, axis=2)
        covariance = jnp.einsum("bnhi,bnhj->bhij", unit_length(q, 1), unit_length(k, 1))
        y = jnp.einsum("bhij,bnhj->bnhi", nn.softmax(covariance * temperature), v)
        return nn.Dense(width, name="attn_proj")(y.reshape(x.shape))


class _ClassBlock(nn.Module):
    """The class token (B, 1, width) attends to itself and the patches (B, N, width)."""

    heads: int
    tokens_norm: bool

    @nn.compact
    def __call__(self, token: jax.Array, patches: jax.Array) -> tuple[jax.Array, jax.Array]:
        width = token.shape[2]
        gamma = {i: self.param(f"gamma{i}", nn.initializers.ones, (width,)) for i in (1, 2)}
        x = _layer_norm("norm1")(jnp.concatenate([token, patches], 1))
        q, k, v = (
            nn.Dense(width, name=f"attn_{name}")(rows).reshape(len(x), -1, self.heads, width // self.heads)
            for name, rows in (("q", x[:, :1]), ("k", x), ("v", x))
        )
        attended = nn.Dense(width, name="attn_proj")(nn.dot_product_attention(q, k, v).reshape(token.shape))
        norm = _layer_norm("norm2")
        token, patches = norm(token + gamma[1] * attended), patches + gamma[1] * x[:, 1:]
        # The published models add the patches to themselves here, where the token gets its MLP.
        return token + gamma[2] * _mlp(token), 2 * (norm(patches) if self.tokens_norm else patches)


def _mlp(x: jax.Array) -> jax.Array:
    return nn.Dense(x.shape[-1], name="mlp_fc2")(gelu(nn.Dense(4 * x.shape[-1], name="mlp_fc1")(x)))


def _depthwise(width: int, name: str) -> nn.Conv:
    return nn.Conv(width, (3, 3), padding=1, feature_group_count=width, name=name)


def _layer_norm(name: str) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=1e-6, use_fast_variance=False, name=name)


def _fourier_features(height: int, width: int) -> jax.Array:
    """(1, height, width, 64): sine and cosine, interleaved, at 16 frequencies of the row, then the column."""

    def waves(length: int) -> np.ndarray:
        positions = 2 * np.pi * np.arange(1, length + 1) / (length + 1e-6)
        angles = np.outer(positions, 10_000 ** -(np.arange(16) / 16))
        return np.stack([np.sin(angles), np.cos(angles)], 2).reshape(length, 32)

    rows, columns = np.broadcast_arrays(waves(height)[:, None], waves(width)[None])
    return jnp.asarray(np.concatenate([rows, columns], 2)[None])
