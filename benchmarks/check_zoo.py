"""Checks every RobustBench entry that has a recipe against the robustbench package, at full size.

    python -m benchmarks.check_zoo [PART_OF_A_NAME ...]

RobustBench builds each network with random weights, which are saved at the entry's cache path without their
normalisation and converted with no recipe named. The logits and input gradients must agree within
1e-4. Entries with the same constructor and the same recipe share that comparison. Nothing is downloaded.
"""

import collections
import sys
import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import timm
import torch
import torchvision

from benchmarks import parity
from benchmarks.robustbench_zoo import BenchmarkDataset, ThreatModel, get_preprocessing, model_dicts
from checkpoints_convert import convert, zoo

_CONSTANTS = {"mean": ("mu", "mean", "normalize.mean"), "std": ("sigma", "std", "normalize.std")}


def _locate(name):
    dataset, threat, model = name.split("/")
    return BenchmarkDataset(dataset), ThreatModel(threat), model


def _constructor(name):
    """A function that builds the entry, as `robustbench.load_model` finds it, and what identifies it."""
    dataset, threat, model = _locate(name)
    registered = f"{model}_{dataset.value}_{threat.value}".lower().replace("-", "_")
    if timm.is_model(registered):
        return lambda: timm.create_model(registered), registered
    build = model_dicts[dataset][threat][model]["model"]
    code = getattr(build, "__code__", None)
    return build, (dataset, code.co_code, code.co_consts, code.co_names) if code else build


def _build(name):
    resnet50 = torchvision.models.resnet50
    with mock.patch("torchvision.models.resnet50", lambda pretrained=False, **kwargs: resnet50(**kwargs)):
        return parity.randomize(_constructor(name)[0]())


def _preprocessing_agrees(name, ours):
    if not name.startswith("imagenet"):
        return ours.size == 32
    *resizes, crop, _ = get_preprocessing(*_locate(name), None).transforms
    theirs = [(step.size, step.interpolation.value) for step in resizes]
    return crop.size == (ours.size,) * 2 and theirs == [(ours.resize, ours.interpolation)] * bool(ours.resize)


def check(names):
    """The errors of logits and gradient for entries that share a network. Raises if anything else differs."""
    torch.manual_seed(0)
    net = _build(names[0])
    buffers = dict(net.named_buffers())
    state = {key: value for key, value in net.state_dict().items() if key not in sum(_CONSTANTS.values(), ())}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{names[0]}.pt")
        path.parent.mkdir(parents=True)
        torch.save(state, path)
        model = convert(path)
    del state
    # Some constants differ in the fourth digit, which the logits might not show.
    for role, keys in _CONSTANTS.items():
        for key in buffers.keys() & keys:
            np.testing.assert_allclose(buffers[key].flatten(), np.squeeze(getattr(model, role)), rtol=1e-6)
    for name in names:
        assert list(zoo.at_path(Path("models", f"{name}.pt"))) == [name], name
        assert _preprocessing_agrees(name, model.preprocessing), name
    dtype = np.float64 if getattr(model.module, "activation", None) == "relu" else np.float32
    size = model.preprocessing.size
    # For a batch of one, PyTorch 2.14's XCiT gradient on a CPU disagrees with its own finite differences.
    count = 2 if "XCiT" in names[0] else 1
    return parity.errors(model, net, np.random.default_rng(0).random((count, size, size, 3)).astype(dtype))


def main():
    groups = collections.defaultdict(list)
    for name, recipe in zoo.entries().items():
        if any(part in name for part in sys.argv[1:] or [""]):
            groups[_constructor(name)[1], recipe].append(name)
    passed, worst = 0, 0.0
    for names in groups.values():
        errors = check(names)
        jax.clear_caches()
        passed += len(names) * all(error < parity.TOLERANCE for error in errors)
        worst = np.max([worst, *errors])
        print(f"logits {errors[0]:.0e}  gradient {errors[1]:.0e}  {names[0]} (of {len(names)})", flush=True)
    total = sum(map(len, groups.values()))
    print(f"{passed} of {total} entries agree, in {len(groups)} comparisons. Largest error: {worst:.1e}.")
    sys.exit(not 0 < passed == total)


if __name__ == "__main__":
    main()
