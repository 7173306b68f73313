"""Network families in Flax linen. Each takes normalised NHWC images and `train=False`."""

import flax.linen as nn

from jaxrobust.models.preact_resnet import PreActResNet
from jaxrobust.models.resnet import ResNet
from jaxrobust.models.xcit import XCiT

# A saved model names its family and the family's fields, so neither may be renamed without a migration.
FAMILIES: dict[str, type[nn.Module]] = {"PreActResNet": PreActResNet, "ResNet": ResNet, "XCiT": XCiT}

__all__ = ["FAMILIES", "PreActResNet", "ResNet", "XCiT"]
