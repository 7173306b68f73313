"""Ordinary, adversarial, noise and perceptual training, in one loop on Optax."""

from jaxrobust.training.loop import Epoch, Schedule, Trained, train
from jaxrobust.training.methods import Adversarial, Gaussian, Method, Perceptual
from jaxrobust.training.step import Augmentation

__all__ = ["Adversarial", "Augmentation", "Epoch", "Gaussian", "Method", "Perceptual", "Schedule", "Trained", "train"]
