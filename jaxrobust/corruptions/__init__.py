"""The 15 common corruptions of Hendrycks and Dietterich (ICLR 2019), generated on any images, and their mCE.

Generated images resemble CIFAR-10-C, Tiny-ImageNet-C and ImageNet-C but are not those files. Label results on them
as generated, and compare with published figures only on the published files.
"""

from jaxrobust.corruptions.catalogue import NAMES, SEVERITIES, benchmark_for
from jaxrobust.corruptions.generating import corrupt
from jaxrobust.corruptions.scores import mce, summarize

__all__ = ["NAMES", "SEVERITIES", "benchmark_for", "corrupt", "mce", "summarize"]
