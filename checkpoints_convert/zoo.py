"""RobustBench's model names and cache paths, as recipes."""

import functools
import re
import tomllib
from importlib import resources
from pathlib import PurePath

from checkpoints_convert.recipes import Recipe
from jaxrobust.data.preprocessing import Preprocessing

_CLASSES = {"cifar10": 10, "cifar100": 100, "imagenet": 1000}
# RobustBench's XCiTs come from a GitHub release and land in PyTorch's own cache.
_XCIT_RELEASE = re.compile(r"debenedetti2022light-xcit-([sml])-(cifar10|cifar100|imagenet)-linf\.pth\.tar")


@functools.cache
def entries() -> dict[str, Recipe]:
    """Recipes named DATASET/THREAT/MODEL, such as "cifar10/Linf/Wong2020Fast"."""
    table = tomllib.loads(resources.files(__package__).joinpath("robustbench.toml").read_text("utf-8"))
    return {
        f"{dataset}/{threat}/{model}": Recipe(
            (group["layout"],),
            group["normalization"],
            _CLASSES[dataset],
            preprocessing=Preprocessing(group["crop"], None) if "crop" in group else None,
            # RobustBench's published accuracies belong to these, where a file also has `best` or an average.
            prefer=("last", "state_dict"),
        )
        for group in table["group"]
        for dataset, threats in group["models"].items()
        for threat, models in threats.items()
        for model in models
    }


def named(name: str) -> dict[str, Recipe]:
    """The entries that a full name, or its last parts, can mean."""
    return {full: recipe for full, recipe in entries().items() if f"/{full}".endswith(f"/{name}")}


def at_path(path: PurePath) -> dict[str, Recipe]:
    """The entry, if any, that RobustBench caches at `path`."""
    if release := _XCIT_RELEASE.fullmatch(path.name):
        return named(f"{release[2]}/Linf/Debenedetti2022Light_XCiT-{release[1].upper()}12")
    name = "/".join(path.parts[-3:]).removesuffix(".pt")
    return {name: entries()[name]} if name in entries() else {}
