"""How each code base names its tensors, and what its network does that the tensors do not show."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from checkpoints_convert.mapping import Keys
from jaxrobust.data.preprocessing import Preprocessing
from jaxrobust.models import PreActResNet, ResNet, XCiT

CIFAR = Preprocessing(32, 32)


@dataclasses.dataclass(frozen=True)
class Layout:
    """A network as one code base writes it.

    Attributes:
      family: the linen module. Its sizes come from the tensors' shapes.
      summary: what sets it apart from networks with the same tensors.
      head: the name of the last layer in the file, which locates the network under any prefix.
      keys: renames the file's tensors to the family's.
      options: the family's other fields.
      preprocessing: the usual one, which a recipe may replace.
    """

    family: type[nn.Module]
    summary: str
    head: str
    keys: Keys
    options: Mapping[str, Any]
    preprocessing: Preprocessing = CIFAR

    def variant(self, summary: str, **options: Any) -> "Layout":
        """The same tensors in another network."""
        return dataclasses.replace(self, summary=summary, options={**self.options, **options})


_LINEAR = {r"^linear\.": "fc."}
_PROJECTION = {
    r"\.(downsample|shortcut)\.0\.": ".shortcut.",
    r"\.(downsample|shortcut)\.1\.": ".shortcut_bn.",
}
_DEEPMIND = {
    r"^(init_conv|conv_2d)\.": "conv1.",
    **{rf"^layer(\.{i}\.block|_{i})\.": f"layer{i + 1}." for i in range(4)},
    r"\.batchnorm_0\.": ".bn1.",
    r"\.batchnorm_1\.": ".bn2.",
    r"\.(conv_0|conv_2d_1)\.": ".conv1.",
    r"\.(conv_1|conv_2d_2)\.": ".conv2.",
    r"^batchnorm\.": "bn.",
    r"^logits\.": "fc.",
}

_torchvision = Layout(
    ResNet,
    "ImageNet ResNet with ReLU",
    "fc",
    _PROJECTION,
    {"stem": "imagenet", "shortcut": "projection"},
    Preprocessing(224, 256),
)
_preact = Layout(
    PreActResNet,
    "PreActResNet whose shortcuts read the activated tensor",
    "linear",
    # Andriushchenko's files repeat their first layers as `model_preact_hl1` and `model_preact_hl2`.
    {r"^model_preact_hl\d\.": None, **_LINEAR, r"\.shortcut\.0\.": ".shortcut."},
    {},
)
_wide = Layout(
    PreActResNet,
    "WideResNet with a linear head",
    "fc",
    # TRADES builds a `sub_block1` that its forward pass never calls.
    {r"^sub_block1\.": None, r"^block(\d)\.layer": r"layer\1", "convShortcut": "shortcut", r"^bn1\.": "bn."},
    {},
)
_deepmind = Layout(
    PreActResNet,
    "WideResNet with Swish and one-sided padding",
    "logits",
    _DEEPMIND,
    {"activation": "swish", "stride_padding": "end"},
)
_xcit = Layout(
    XCiT,
    "XCiT whose stem halves the image at every convolution",
    "head",
    {
        **{rf"^patch_embed\.proj\.{2 * i}\.0\.": f"stem{i}_conv." for i in range(4)},
        **{rf"^patch_embed\.proj\.{2 * i}\.1\.": f"stem{i}_bn." for i in range(4)},
        # Meta's own files say `pos_embeder`, and fuse the projections of class attention.
        r"^pos_embed(er)?\.token_projection\.": "position.",
        r"^(cls_attn_blocks\.\d+\.attn)\.qkv\.": (r"\1.q.", r"\1.k.", r"\1.v."),
    },
    {},
    Preprocessing(224, 224, "bicubic"),
)

LAYOUTS = {
    "bandlimited": Layout(
        ResNet,
        "CIFAR ResNet whose shortcuts append zero channels",
        "classifier",
        {
            r"^conv_1_3x3\.": "conv1.",
            r"^bn_1\.": "bn1.",
            r"^stage_": "layer",
            r"_a\.": "1.",
            r"_b\.": "2.",
            r"^classifier\.": "fc.",
        },
        {"shortcut": "pad_end"},
    ),
    "akamaster": Layout(
        ResNet,
        "CIFAR ResNet whose shortcuts add zero channels on both sides",
        "linear",
        _LINEAR,
        {"shortcut": "pad_both"},
    ),
    "cifar_resnet": Layout(
        ResNet, "CIFAR ResNet with projections", "linear", _LINEAR | _PROJECTION, {"shortcut": "projection"}
    ),
    "cohen": Layout(ResNet, "CIFAR ResNet with projections", "fc", _PROJECTION, {"shortcut": "projection"}),
    "torchvision": _torchvision,
    "preact": _preact,
    "preact_raw": _preact.variant("PreActResNet whose shortcuts read the raw input", shortcut_input="raw"),
    "preact_raw_no_final_norm": _preact.variant(
        "PreActResNet whose shortcuts read the raw input, with no final batch norm",
        shortcut_input="raw",
        final_norm=False,
    ),
    "wide": _wide,
    "wide_cosine": _wide.variant("WideResNet with a cosine head", head="cosine"),
    "wide_standardized": _wide.variant("WideResNet that standardises each image", standardize=True),
    "deepmind_wide": _deepmind,
    "deepmind_preact": _deepmind.variant(
        "PreActResNet with Swish, one-sided padding and 3x3 shortcuts on the raw input",
        shortcut_input="raw",
        shortcut_size=3,
    ),
    "xcit": _xcit,
    "xcit_cifar": dataclasses.replace(
        _xcit.variant("XCiT whose first two convolutions have stride 1", stem_strides=(1, 1, 2, 2)),
        preprocessing=CIFAR,
    ),
}
