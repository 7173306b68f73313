"""Choosing recipes and accounting for tensors, on tiny files written without PyTorch."""

import json

import chex
import flax.linen as nn
import numpy as np
import pytest
from safetensors.numpy import save_file

import jaxrobust as jr
from checkpoints_convert import convert, convert_module, import_checkpoint, zoo
from checkpoints_convert.layouts import LAYOUTS
from checkpoints_convert.recipes import NORMALIZATIONS
from jaxrobust.data.preprocessing import Preprocessing
from jaxrobust.models import ResNet

CONFIG = {
    "input_size": [3, 224, 224],
    "interpolation": "bicubic",
    "crop_pct": 0.95,
    "mean": [0.1, 0.2, 0.3],
    "std": [0.4, 0.5, 0.6],
}


def state_dict(convs, norms, head, classes):
    rng = np.random.default_rng(0)
    shapes = {f"{name}.weight": shape for name, shape in convs.items()}
    for name, width in norms.items():
        shapes |= {f"{name}.{leaf}": (width,) for leaf in ("weight", "bias", "running_mean", "running_var")}
    shapes |= {f"{head}.weight": (classes, 4), f"{head}.bias": (classes,)}
    return {name: rng.uniform(0.1, 1, shape).astype(np.float32) for name, shape in shapes.items()}


def one_block(stem, outer_norm, head, classes):
    convs = {"conv1": (4, 3, stem, stem), "layer1.0.conv1": (4, 4, 3, 3), "layer1.0.conv2": (4, 4, 3, 3)}
    return state_dict(convs, dict.fromkeys([outer_norm, "layer1.0.bn1", "layer1.0.bn2"], 4), head, classes)


def imagenet_resnet():
    return one_block(7, "bn1", "fc", 1000)


def preact(classes=10):
    return one_block(3, "bn", "linear", classes)


def under(prefix, tensors):
    return {prefix + name: value for name, value in tensors.items()}


@pytest.fixture
def write(tmp_path):
    def write(tensors, name="model.safetensors"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        save_file({key: value.copy() for key, value in tensors.items()}, tmp_path / name)
        return tmp_path / name

    return write


def test_sizes_come_from_shapes_and_kernels_are_transposed(write):
    tensors = imagenet_resnet()
    model, recipe, notes = import_checkpoint(write(under("module.net.", tensors)), "timm")
    assert (recipe, model.module) == ("timm", ResNet(1000, (1,), 4, 0, "imagenet", "projection"))
    np.testing.assert_array_equal(model.params["conv1"]["kernel"], tensors["conv1.weight"].transpose(2, 3, 1, 0))
    assert model.preprocessing == Preprocessing(224, 256)
    assert any("defaults" in note for note in notes)


def test_an_unsettled_file_lists_the_candidates_and_how_they_differ(write):
    with pytest.raises(jr.InputError, match=r"(?s)rice_cifar10 .*activated.*wong_cifar10 .*raw") as error:
        convert(write(preact()))
    assert "cifar100" not in str(error.value)


def test_one_candidate_does_not_settle_the_normalisation(write):
    with pytest.raises(jr.InputError, match="rice_cifar100"):
        convert(write(preact(100)))


def test_a_wrong_recipe_names_those_that_fit(write):
    with pytest.raises(jr.InputError, match=r"(?s)100 classes, and the recipe is for 10.*rice_cifar100"):
        convert(write(preact(100)), "rice_cifar10")


def test_an_unknown_recipe_gets_a_suggestion_before_the_file_is_read():
    with pytest.raises(jr.InputError, match="Did you mean Wong2020Fast"):
        convert("absent.pt", "Wong2020fast")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer1.0.bn2.running_var": None}, "nothing for layer1_0_bn2/var"),
        ({"conv1.weight": None}, "nothing for conv1.weight"),
        ({"layer1.0.gate": np.ones(4)}, "no place for layer1.0.gate"),
        ({"linear.bias": np.ones(11)}, r"linear.bias has shape \(11,\)"),
        ({"linear.bias": np.full(10, np.nan)}, "linear.bias holds NaN"),
        ({"linear.bias": np.ones(10, np.int8)}, "linear.bias is int8"),
        ({"bn.running_var": -np.ones(4)}, "negative variance"),
        ({"mu": np.ones(3), "sigma": np.zeros(3)}, "normalisation stored in mu, sigma"),
        ({"mu": np.ones(3)}, "no place for mu"),
    ],
)
def test_every_tensor_is_accounted_for(write, change, message):
    tensors = {name: value for name, value in (preact() | change).items() if value is not None}
    with pytest.raises(jr.InputError, match=message):
        convert(write(tensors), "rice_cifar10")


def madry_file():
    constants = {"new_mean": np.full((3, 1, 1), 0.25), "new_std": np.full((3, 1, 1), 0.5)}
    parts = under("model.", imagenet_resnet()) | under("attacker.model.", imagenet_resnet())
    return parts | under("normalizer.", constants) | under("attacker.normalize.", constants)


def test_a_madry_file_settles_its_recipe_and_its_stored_normalisation_wins(write):
    model, recipe, notes = import_checkpoint(write(madry_file()))
    assert (recipe, model.clamp, model.mean, model.std) == ("madry_imagenet", True, (0.25,) * 3, (0.5,) * 3)
    assert "attacker.*" in notes[-1]


def test_a_second_network_is_ignored_only_if_it_is_a_copy(write):
    tensors = madry_file()
    tensors["attacker.model.fc.bias"] += 1
    with pytest.raises(jr.InputError, match=r"no place for attacker\.model\.fc\.bias"):
        convert(write(tensors), "madry_imagenet")


def test_the_notes_say_which_weights_were_taken(write):
    average = {name: 2 * value for name, value in preact().items()}
    path = write(under("model.", preact()) | under("model_ema.", average))
    taken, other = (import_checkpoint(path, "rice_cifar10", weights=name) for name in (None, "model"))
    assert "took 'model_ema'" in taken.notes[0] and "took 'model'" in other.notes[0]
    chex.assert_trees_all_close(taken.model.params["fc"]["bias"], 2 * other.model.params["fc"]["bias"])


def test_a_timm_config_settles_the_recipe_and_the_input(write):
    path = write(imagenet_resnet())
    path.with_name("config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": CONFIG}))
    model, recipe, _ = import_checkpoint(path)
    assert (recipe, model.mean, model.std) == ("timm", (0.1, 0.2, 0.3), (0.4, 0.5, 0.6))
    assert model.preprocessing == Preprocessing(224, 235, "bicubic")
    assert convert(path, "wong_imagenet").preprocessing == Preprocessing(288, None)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architecture": "resnetaa50", "pretrained_cfg": CONFIG}, "describes a resnetaa50"),
        ({"architecture": "resnet18", "global_pool": "max", "pretrained_cfg": CONFIG}, "stock ResNets"),
        ({"architecture": "resnet18", "pretrained_cfg": CONFIG | {"crop_pct": 0}}, "not a usable"),
        ({"architecture": "resnet18", "pretrained_cfg": {}}, "not a usable"),
    ],
)
def test_a_config_for_another_network_is_refused(write, config, message):
    path = write(imagenet_resnet())
    path.with_name("config.json").write_text(json.dumps(config))
    with pytest.raises(jr.InputError, match=message):
        convert(path, "timm")


def test_a_cache_path_settles_the_recipe(write):
    name = "cifar100/Linf/Addepalli2021Towards_PARN18"
    model, recipe, _ = import_checkpoint(write(preact(100), f"models/{name}.pt"))
    assert (recipe, model.mean) == (name, (0.0,))


def test_a_short_robustbench_name_is_narrowed_by_the_tensors(write):
    assert import_checkpoint(write(preact()), "Rice2020Overfitting").recipe == "cifar10/L2/Rice2020Overfitting"
    assert import_checkpoint(write(preact(100)), "Rice2020Overfitting").recipe.startswith("cifar100/")


def test_the_zoo_table_is_whole(tmp_path):
    assert len(zoo.entries()) == 156
    for recipe in zoo.entries().values():
        assert recipe.layouts[0] in LAYOUTS and recipe.normalization in NORMALIZATIONS
    release = tmp_path / "debenedetti2022light-xcit-m-cifar100-linf.pth.tar"
    assert list(zoo.at_path(release)) == ["cifar100/Linf/Debenedetti2022Light_XCiT-M12"]


class Net(nn.Module):
    """The example in docs/importing.md."""

    @nn.compact
    def __call__(self, x, train=False):
        x = nn.Conv(8, (3, 3), strides=2, padding=1, name="conv")(x)
        x = nn.relu(nn.BatchNorm(not train, name="norm")(x))
        return nn.Dense(10, name="head")(x.transpose(0, 3, 1, 2).reshape(len(x), -1))


KEYS = {r"^0\.": "conv.", r"^1\.": "norm.", r"^4\.": "head."}


def test_a_module_of_ones_own_reports_what_its_mapping_misses(write):
    with pytest.raises(jr.InputError, match=r"nothing for .*conv/bias.*no place for .*Correct the module"):
        convert_module(write(preact()), Net(), KEYS, mean=[0], std=[1])


@pytest.mark.oracle
def test_a_module_of_ones_own_matches_its_pytorch_twin(tmp_path):
    torch = pytest.importorskip("torch")
    from benchmarks import parity

    layers = torch.nn.Conv2d(3, 8, 3, 2, 1), torch.nn.BatchNorm2d(8), torch.nn.ReLU(), torch.nn.Flatten()
    net = parity.randomize(torch.nn.Sequential(*layers, torch.nn.Linear(2048, 10)))
    torch.save(net.state_dict(), tmp_path / "net.pt")
    model = convert_module(tmp_path / "net.pt", Net(), KEYS, mean=[0.5], std=[0.25])
    jr.save(model, tmp_path / "net")
    images = np.random.default_rng(0).random((2, 32, 32, 3), np.float32)
    logits = jr.load(tmp_path / "net", module=Net())(images)
    assert parity.relative_error(logits, parity.torch_logits(net, (images - 0.5) / 0.25)) < parity.TOLERANCE
