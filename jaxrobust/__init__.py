"""Import, harden and honestly evaluate adversarially trained image classifiers."""

from jaxrobust.attacks import (
    AttackResult,
    admix,
    apgd,
    apgd_t,
    autoattack,
    fab_t,
    fast,
    l2t,
    mifgsm,
    pgd,
    square,
    topk,
)
from jaxrobust.classifier import Classifier
from jaxrobust.defenses.adaptive_bn import AdaptiveBN, adapt_bn, merge_stats
from jaxrobust.defenses.codip import Codip, CodipResult, codip
from jaxrobust.errors import InputError
from jaxrobust.model import Model
from jaxrobust.storage import load, save
from jaxrobust.threat import Threat

__all__ = [
    "AdaptiveBN",
    "AttackResult",
    "Classifier",
    "Codip",
    "CodipResult",
    "InputError",
    "Model",
    "Threat",
    "adapt_bn",
    "admix",
    "apgd",
    "apgd_t",
    "autoattack",
    "codip",
    "fab_t",
    "fast",
    "l2t",
    "load",
    "merge_stats",
    "mifgsm",
    "pgd",
    "save",
    "square",
    "topk",
]
