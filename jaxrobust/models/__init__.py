"""Network families in Flax linen. Each takes normalised NHWC images and `train=False`."""

import flax.linen as nn

from jaxrobust.models.resnet import ResNet

# A saved model names its family and the family's fields, so neither may be renamed without a migration.
FAMILIES: dict[str, type[nn.Module]] = {"ResNet": ResNet}

__all__ = ["FAMILIES", "ResNet"]
