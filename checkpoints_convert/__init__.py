"""Turns PyTorch checkpoints into jaxrobust classifiers, without PyTorch."""

from checkpoints_convert.conversion import Conversion, convert, convert_module, import_checkpoint
from checkpoints_convert.recipes import RECIPES

__all__ = ["RECIPES", "Conversion", "convert", "convert_module", "import_checkpoint"]
