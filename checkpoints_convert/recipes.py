"""The recipes: for each source of checkpoints, its networks, normalisation and preprocessing."""

import dataclasses
from typing import NamedTuple

from jaxrobust.data.preprocessing import Preprocessing


class Normalization(NamedTuple):
    """The network sees (image - mean) / std."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __str__(self) -> str:
        if set(self.mean) == {0} and set(self.std) == {1}:
            return "no normalisation"
        mean, std = (" ".join(f"{value:.4g}" for value in values) for values in self)
        return f"mean {mean}, std {std}"


_CIFAR10_MEAN = (0.4914, 0.4822, 0.4465)
_IMAGENET_MEAN = (0.485, 0.456, 0.406)

NORMALIZATIONS = {
    "none": Normalization((0.0,), (1.0,)),
    "half": Normalization((0.5,), (0.5,)),
    "imagenet": Normalization(_IMAGENET_MEAN, (0.229, 0.224, 0.225)),
    "imagenet_mean": Normalization(_IMAGENET_MEAN, (1.0,)),
    "cifar10": Normalization(_CIFAR10_MEAN, (0.2471, 0.2435, 0.2616)),
    "cifar10_narrow": Normalization(_CIFAR10_MEAN, (0.2023, 0.1994, 0.2010)),
    "cifar10_mean": Normalization(_CIFAR10_MEAN, (1.0,)),
    "cifar10_rony": Normalization((0.491, 0.482, 0.447), (0.247, 0.243, 0.262)),
    "cifar10_augustin": Normalization((0.491399755, 0.482158559, 0.446530913), (0.247032251, 0.243485165, 0.261587839)),
    "cifar100": Normalization((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)),
    "cifar100_chen": Normalization((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
    "cifar100_rice": Normalization((0.507075159, 0.486548873, 0.440917843), (0.267334286, 0.256438463, 0.276150471)),
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that a checkpoint leaves unsaid.

    Attributes:
      layouts: keys of `LAYOUTS`. Their tensors differ, so a file fits one at most.
      normalization: a key of `NORMALIZATIONS`. Values stored in the file take its place.
      classes: the class count, where the normalisation belongs to one data set.
      clamp: whether the model clips its input to [0, 1].
      preprocessing: replaces the layout's.
      prefer: the entries to take from a file with several sets of weights.
      marker: the end of a tensor's name that only this code base writes, so that it settles the recipe.
      noisy: trained under Gaussian noise, so that its batch-norm statistics are not those of clean images.
    """

    layouts: tuple[str, ...]
    normalization: str
    classes: int | None = None
    clamp: bool = False
    preprocessing: Preprocessing | None = None
    prefer: tuple[str, ...] = ()
    marker: str | None = None
    noisy: bool = False


_DEEPMIND = ("deepmind_wide", "deepmind_preact")
_AVERAGED = ("model_state_dict",)

RECIPES = {
    "bandlimited_resnet20": Recipe(("bandlimited",), "none"),
    "akamaster": Recipe(("akamaster",), "imagenet"),
    "timm": Recipe(("torchvision", "xcit"), "imagenet"),
    "madry_cifar10": Recipe(("cifar_resnet",), "cifar10_narrow", clamp=True, marker="normalizer.new_mean"),
    "madry_imagenet": Recipe(("torchvision",), "imagenet", clamp=True, marker="normalizer.new_mean"),
    "cifar_resnet": Recipe(("cifar_resnet",), "none"),
    "cohen_cifar10": Recipe(("cohen",), "cifar10_narrow", 10, noisy=True),
    "cohen_imagenet": Recipe(("torchvision",), "imagenet", 1000, noisy=True),
    "smoothadv_cifar10": Recipe(("cohen",), "cifar10_mean", 10, noisy=True),
    "smoothadv_imagenet": Recipe(("torchvision",), "imagenet_mean", 1000, noisy=True),
    "rice_cifar10": Recipe(("preact", "wide"), "cifar10", 10),
    "rice_cifar100": Recipe(("preact", "wide"), "cifar100_rice", 100),
    "wong_cifar10": Recipe(("preact_raw", "preact_raw_no_final_norm"), "cifar10", 10),
    "wong_imagenet": Recipe(("torchvision",), "imagenet", 1000, preprocessing=Preprocessing(288, None)),
    "trades": Recipe(("wide",), "none"),
    "deepmind_cifar10": Recipe(_DEEPMIND, "cifar10", 10, prefer=_AVERAGED),
    "deepmind_cifar100": Recipe(_DEEPMIND, "cifar100", 100, prefer=_AVERAGED),
    "xcit_imagenet": Recipe(("xcit",), "none", 1000),
    "xcit_flowers": Recipe(("xcit",), "half", 102),
    "xcit_cifar10": Recipe(("xcit_cifar",), "cifar10", 10),
    "xcit_cifar100": Recipe(("xcit_cifar",), "cifar100_chen", 100),
}
