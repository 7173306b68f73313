"""Each recipe, and each variant of a network, against a small PyTorch member with random statistics."""

# ruff: noqa: E402

import collections
import re
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("timm")
pytest.importorskip("benchmarks.robustbench_zoo")

from robustbench.model_zoo import cifar10 as bench
from robustbench.model_zoo.architectures import dm_wide_resnet as dm
from robustbench.model_zoo.architectures import resnet, xcit
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from timm.models.xcit import Xcit
from torch import nn
from torchvision.models import resnet as vision

from benchmarks import check_zoo, parity
from checkpoints_convert import RECIPES, import_checkpoint, zoo
from checkpoints_convert.layouts import LAYOUTS
from jaxrobust.models.layers import max_pool

pytestmark = pytest.mark.oracle

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MADRY = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
CIFAR10 = dm.CIFAR10_MEAN, dm.CIFAR10_STD
CIFAR100 = dm.CIFAR100_MEAN, dm.CIFAR100_STD
NONE = (0.0,) * 3, (1.0,) * 3
ONES = [1, 1, 1, 1]


class Normalizer(nn.Module):
    def __init__(self, mean, std, clamp):
        super().__init__()
        self.register_buffer("new_mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("new_std", torch.tensor(std).view(3, 1, 1))
        self.clamp = clamp

    def forward(self, x):
        return ((x.clamp(0, 1) if self.clamp else x) - self.new_mean) / self.new_std


class ZeroChannels(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.padding = (0, 0, 0, 0, before, after)

    def forward(self, x):
        return nn.functional.pad(x[:, :, ::2, ::2], self.padding)


def three_stage(shortcut, head):
    """He et al.'s CIFAR ResNet-14 from torchvision's blocks. No package has these three variants."""
    layers = {"conv1": nn.Conv2d(3, 16, 3, 1, 1, bias=False), "bn1": nn.BatchNorm2d(16), "relu": nn.ReLU()}
    for stage, width in enumerate((16, 32, 64)):
        first = vision.BasicBlock(width // 2, width, 2, shortcut(width)) if stage else vision.BasicBlock(16, 16)
        layers[f"layer{stage + 1}"] = nn.Sequential(first, vision.BasicBlock(width, width))
    layers |= {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), head: nn.Linear(64, 10)}
    return nn.Sequential(collections.OrderedDict(layers))


def cohen():
    def project(width):
        return nn.Sequential(nn.Conv2d(width // 2, width, 1, 2, bias=False), nn.BatchNorm2d(width))

    return three_stage(project, "fc")


def resnet10():
    return vision.ResNet(vision.BasicBlock, ONES)


def small_xcit(classes, width=32, **options):
    return Xcit(num_classes=classes, embed_dim=width, depth=2, num_heads=4, **{"tokens_norm": True} | options)


def prefixed(prefix):
    return lambda state, _: {"state_dict": {prefix + name: value for name, value in state.items()}}


def bandlimited_file(state, _):
    def rename(name):
        name = re.sub(r"^layer(\d\.\d\.(?:conv|bn))(\d)", lambda m: f"stage_{m[1]}_{'ab'[int(m[2]) - 1]}", name)
        return name.replace("conv1", "conv_1_3x3").replace("bn1", "bn_1")

    return {rename(name): value for name, value in state.items()}


def madry_file(state, normalizer):
    parts = {
        "model": state,
        "attacker.model": state,
        "normalizer": normalizer,
        "attacker.normalize": normalizer,
    }
    return {"model": {f"module.{part}.{k}": v for part, tensors in parts.items() for k, v in tensors.items()}}


def meta_file(state, _):
    state = {name.replace("pos_embed", "pos_embeder"): value for name, value in state.items()}
    for name in [name for name in state if ".attn.q." in name]:
        parts = [state.pop(name.replace(".q.", f".{part}.")) for part in "qkv"]
        state[name.replace(".q.", ".qkv.")] = torch.cat(parts)
    return {"model": state}


class Case(NamedTuple):
    """`build` makes the network, and `normalization` goes before it unless the network has its own."""

    recipe: str
    build: Any
    normalization: Any = NONE
    write: Any = prefixed("")
    sizes: tuple[int, ...] = (32, 31)


CASES = {
    "bandlimited": Case(
        "bandlimited_resnet20",
        lambda: three_stage(lambda width: ZeroChannels(0, width // 2), "classifier"),
        write=bandlimited_file,
    ),
    "akamaster": Case(
        "akamaster",
        lambda: three_stage(lambda width: ZeroChannels(width // 4, width // 4), "linear"),
        IMAGENET,
        prefixed("module."),
    ),
    "cohen": Case("cohen_cifar10", cohen, MADRY, prefixed("1.")),
    "smoothadv": Case("smoothadv_cifar10", cohen, (MADRY[0], NONE[1]), prefixed("1.")),
    "cohen_imagenet": Case("cohen_imagenet", resnet10, IMAGENET, prefixed("1.module.")),
    "smoothadv_imagenet": Case("smoothadv_imagenet", resnet10, (IMAGENET[0], NONE[1]), prefixed("1.module.")),
    "wong_imagenet": Case("wong_imagenet", resnet10, IMAGENET, prefixed("module.")),
    "madry": Case("madry_cifar10", lambda: resnet.ResNet(resnet.Bottleneck, ONES), MADRY, madry_file),
    "salman_wide": Case(
        "madry_imagenet",
        lambda: vision.ResNet(vision.Bottleneck, ONES, width_per_group=128),
        IMAGENET,
        madry_file,
    ),
    "cifar_resnet": Case("cifar_resnet", lambda: resnet.ResNet(resnet.BasicBlock, ONES)),
    "timm_basic": Case("timm", lambda: ResNet(BasicBlock, [2, 1, 1, 1]), IMAGENET, sizes=(64, 45)),
    "timm_bottleneck": Case("timm", lambda: ResNet(Bottleneck, [2, 1, 1, 1], 7), IMAGENET, sizes=(64, 45)),
    "timm_xcit": Case("timm", lambda: small_xcit(5, patch_size=8), IMAGENET),
    "meta_xcit_nano": Case("timm", lambda: small_xcit(5, 128, tokens_norm=False), IMAGENET, meta_file),
    "xcit_imagenet": Case("xcit_imagenet", lambda: small_xcit(1000), sizes=(64, 45)),
    "xcit_flowers": Case("xcit_flowers", lambda: small_xcit(102), ((0.5,) * 3,) * 2, sizes=(64, 45)),
    "xcit_cifar10": Case("xcit_cifar10", lambda: xcit.adapt_model_patches(small_xcit(10), 4), CIFAR10),
    "xcit_cifar100": Case(
        "xcit_cifar100",
        lambda: xcit.adapt_model_patches(small_xcit(100), 4),
        (xcit.CIFAR100_MEAN, xcit.CIFAR100_STD),
    ),
    "rice": Case("rice_cifar10", lambda: resnet.PreActResNet(resnet.PreActBlock, ONES, 10, True, True), CIFAR10),
    "rice_wide": Case("rice_cifar10", lambda: bench.Rice2020OverfittingNet(10, 2)),
    "rice_cifar100": Case(
        "rice_cifar100",
        lambda: resnet.PreActResNet(resnet.PreActBlock, ONES, 100, True, True),
        ((0.5070752, 0.4865489, 0.4409178), (0.2673343, 0.2564385, 0.2761505)),
    ),
    "wong_first": Case("wong_cifar10", lambda: resnet.PreActResNet(resnet.PreActBlock, ONES), CIFAR10),
    "wong_head": Case("wong_cifar10", lambda: resnet.PreActResNet(resnet.PreActBlock, ONES, 10, True), CIFAR10),
    "trades": Case("trades", lambda: bench.WideResNet(16, 10, 2, sub_block1=True)),
    "trades_narrow": Case("trades", lambda: bench.WideResNet(10, 10, 1)),
    "pang": Case("Pang2020Boosting", lambda: bench.BoostingWideResNet(10, 2)),
    "ding": Case("Ding2020MMA", lambda: bench.Ding2020MMANet(10, 2)),
    # This PyTorch model cannot add its shortcuts at odd sizes.
    "deepmind": Case(
        "deepmind_cifar10",
        lambda: dm.DMWideResNet(10, 16, 2, dm.Swish),
        write=prefixed("module.0."),
        sizes=(32,),
    ),
    "deepmind_preact": Case(
        "deepmind_cifar100", lambda: dm.DMPreActResNet(100, 18, 0, dm.Swish, *CIFAR100), sizes=(32, 33)
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_logits_and_input_gradients_match(case, tmp_path):
    torch.manual_seed(0)
    net = parity.randomize(case.build())
    normalizer = Normalizer(*case.normalization, clamp=case.write is madry_file)
    state = {name: value for name, value in net.state_dict().items() if name not in ("mu", "sigma")}
    torch.save(case.write(state, normalizer.state_dict()), tmp_path / "model.pt")
    model = import_checkpoint(tmp_path / "model.pt", case.recipe).model
    net = nn.Sequential(normalizer, net)

    # Some pixels lie outside [0, 1], as under smoothing noise, where clipping matters.
    batches = [np.random.default_rng(0).uniform(-0.1, 1.1, (2, size, size, 3)) for size in case.sizes]
    single = batches[0].clip(0, 1).astype(np.float32)
    assert parity.relative_error(model(single), parity.torch_logits(net, single)) < parity.TOLERANCE
    for images in batches:
        np.testing.assert_array_less(parity.errors(model, net, images), 1e-5)


def test_the_cases_reach_every_recipe_and_layout():
    named = {case.recipe for case in CASES.values()}
    assert named >= set(RECIPES)
    recipes = [RECIPES.get(name) or next(iter(zoo.named(name).values())) for name in named]
    assert {layout for recipe in recipes for layout in recipe.layouts} == set(LAYOUTS)


@pytest.mark.parametrize("shape", [(8, 8), (7, 10), (1, 3)])
def test_max_pool_sends_the_gradient_of_a_tie_where_torch_does(shape):
    rng = np.random.default_rng(0)
    x = rng.integers(-2, 1, (2, *shape, 3)).astype(np.float32)
    pooled, pull_back = jax.vjp(max_pool, x)
    cotangent = rng.integers(1, 99, pooled.shape).astype(np.float32)
    inputs = torch.tensor(x, requires_grad=True)
    expected = nn.functional.max_pool2d(inputs.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)
    expected.backward(torch.from_numpy(cotangent))
    np.testing.assert_array_equal(pooled, expected.detach())
    np.testing.assert_array_equal(pull_back(cotangent)[0], inputs.grad)


def test_every_zoo_name_is_one_of_robustbench():
    theirs = {
        f"{dataset.value}/{threat.value}/{model}"
        for dataset, threats in check_zoo.model_dicts.items()
        for threat, models in threats.items()
        for model in models
    }
    assert set(zoo.entries()) <= theirs


def test_the_zoo_script_passes_a_small_entry():
    errors = check_zoo.check(["cifar100/corruptions/Hendrycks2020AugMix_WRN"])
    np.testing.assert_array_less(errors, parity.TOLERANCE)
