"""Import, harden and honestly evaluate adversarially trained image classifiers."""

from jaxrobust.classifier import Classifier
from jaxrobust.defenses.adaptive_bn import AdaptiveBN, adapt_bn, merge_stats
from jaxrobust.defenses.codip import Codip, CodipResult, codip
from jaxrobust.errors import InputError
from jaxrobust.model import Model
from jaxrobust.storage import load, save
from jaxrobust.threat import Threat

__all__ = [
    "AdaptiveBN",
    "Classifier",
    "Codip",
    "CodipResult",
    "InputError",
    "Model",
    "Threat",
    "adapt_bn",
    "codip",
    "load",
    "merge_stats",
    "save",
]
