"""Reads a network's depth, width and class count from the shapes of its renamed tensors."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn

from checkpoints_convert.mapping import Mismatch, Tensor
from jaxrobust.models import PreActResNet, ResNet, XCiT

Renamed = Mapping[str, Tensor]


def _resnet(tensors: Renamed) -> dict[str, Any]:
    width = _rows(tensors, "conv1.weight")
    bottleneck = "layer1.0.conv3.weight" in tensors
    return {
        "classes": _rows(tensors, "fc.weight"),
        "blocks": _blocks(tensors),
        "width": width,
        "bottleneck": _rows(tensors, "layer1.0.conv1.weight") // width if bottleneck else 0,
    }


def _preact_resnet(tensors: Renamed) -> dict[str, Any]:
    blocks = _blocks(tensors)
    return {
        "classes": _rows(tensors, "fc.weight"),
        "blocks": blocks,
        "widths": tuple(_rows(tensors, f"layer{i + 1}.0.conv1.weight") for i in range(len(blocks))),
        "stem_width": _rows(tensors, "conv1.weight"),
    }


def _xcit(tensors: Renamed) -> dict[str, Any]:
    stem = _count(tensors, "stem{}.conv.weight")
    width, heads = _rows(tensors, "norm.weight"), _rows(tensors, "blocks.0.attn.temperature")
    if not stem or width % heads or width % 2 ** (stem - 1):
        raise Mismatch(f"no XCiT has width {width}, {heads} heads and a stem of {stem} convolutions")
    return {
        "classes": _rows(tensors, "head.weight"),
        "width": width,
        "heads": heads,
        "depth": _count(tensors, "blocks.{}.gamma1"),
        "class_depth": _count(tensors, "cls.attn.blocks.{}.gamma1"),
        "stem_strides": (2,) * stem,
        # Of the published sizes only nano, the one of width 128, leaves the patches unnormalised.
        "tokens_norm": width != 128,
    }


SIZES: dict[type[nn.Module], Callable[[Renamed], dict[str, Any]]] = {
    ResNet: _resnet,
    PreActResNet: _preact_resnet,
    XCiT: _xcit,
}


def _rows(tensors: Renamed, name: str) -> int:
    if name not in tensors or not tensors[name].value.ndim or not tensors[name].value.size:
        raise Mismatch(f"it has nothing for {name}", len(tensors))
    return len(tensors[name].value)


def _count(tensors: Renamed, template: str, first: int = 0) -> int:
    return next(i for i in itertools.count() if template.format(first + i) not in tensors)


def _blocks(tensors: Renamed) -> tuple[int, ...]:
    stages = _count(tensors, "layer{}.0.conv1.weight", first=1)
    if not 1 <= stages <= 8:
        raise Mismatch(f"it has {stages} stages of residual blocks", len(tensors))
    return tuple(_count(tensors, f"layer{i + 1}.{{}}.conv1.weight") for i in range(stages))
