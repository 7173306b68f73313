"""Reads PyTorch files with no PyTorch, and runs nothing from them. See docs/checkpoint-files.md."""

from checkpoints_convert.reading.files import read_file
from checkpoints_convert.reading.pickles import Inert
from checkpoints_convert.reading.weights import Weights, read_weights

__all__ = ["Inert", "Weights", "read_file", "read_weights"]
