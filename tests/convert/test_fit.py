"""The batch-norm check and the binary, on the two real checkpoints."""

import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import jaxrobust as jr
from checkpoints_convert import convert
from checkpoints_convert.fit import Fit, Layer, measure_fit, require_fit
from checkpoints_convert.reading import read_weights
from checkpoints_convert.recipes import NORMALIZATIONS
from jaxrobust.data import from_arrays


@pytest.fixture(scope="module", params=["at", "plain"])
def model(request, shared):
    return convert(shared / f"resnet20_{request.param}.pth.tar", "bandlimited_resnet20")


def test_the_right_recipe_passes_even_on_one_class(model, cifar):
    images, labels = cifar
    for sample in (images, *(images[labels == label] for label in range(10))):
        fit = measure_fit(model, from_arrays(sample[:32]))
        assert (len(fit.layers), fit.layers[0].name, fit.misfits) == (19, "bn1", [])


@pytest.mark.parametrize("name", ["half", "imagenet", "cifar10_mean"])
def test_a_wrong_normalisation_is_rejected_at_the_first_layer(model, cifar, name):
    mean, std = (np.broadcast_to(values, 3) for values in NORMALIZATIONS[name])
    with pytest.raises(jr.InputError, match=r"At bn1,.*normalisation is wrong"):
        require_fit(measure_fit(model.replace(mean=mean, std=std), from_arrays(cifar[0][:32])))


def test_wrong_shortcut_padding_is_rejected_just_after_the_first_shortcut(model, cifar):
    wrong = model.replace(module=model.module.clone(shortcut="pad_both"))
    with pytest.raises(jr.InputError, match=r"At layer2_1_bn1,.*shortcut"):
        require_fit(measure_fit(wrong, from_arrays(cifar[0][:32])))


def test_statistics_from_noisy_training_pass_only_where_the_recipe_expects_them(reference_model, cifar):
    noise = np.random.default_rng(1).standard_normal((32, 32, 32, 3), np.float32)
    trained = jr.adapt_bn(reference_model, cifar[0][32:64] + noise, rho=1.0)
    data = from_arrays(cifar[0][:32])
    fit = measure_fit(trained, data, noisy=True)
    assert not measure_fit(trained, data).passes
    assert fit.noise >= 0.5 and fit.passes


@pytest.mark.parametrize(
    ("distances", "passes"), [((0, 2, 0), True), ((0, 2, 2), False), ((2, 0, 0), False), ((np.nan, 0, 0), False)]
)
def test_one_later_layer_may_stray_but_not_the_first(distances, passes):
    layers = tuple(Layer(f"bn{i}", distance, 1) for i, distance in enumerate(distances))
    assert Fit(layers, 32, 0).passes == passes


def run_convert(pytestconfig, **flags):
    command = [sys.executable, "-m", "experiments.convert", *(f"--{k}={v}" for k, v in flags.items())]
    return subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)


def test_the_binary_checks_reports_and_saves(pytestconfig, shared, reference_model, tmp_path):
    source, data, out = shared / "resnet20_at.pth.tar", shared / "cifar10_test_2000.npz", tmp_path / "model"
    done = run_convert(pytestconfig, source=source, recipe="bandlimited_resnet20", data=data, n=100, out=out)
    assert "Clean accuracy: 86.00% on 100 images" in done.stdout, done.stderr
    assert jr.storage.digest(jr.load(out)) == jr.storage.digest(reference_model)


def test_the_binary_saves_nothing_when_the_check_fails(pytestconfig, shared, tmp_path):
    tensors = read_weights(shared / "resnet20_at.pth.tar").tensors
    source, data, out = tmp_path / "wrong.safetensors", shared / "cifar10_test_2000.npz", tmp_path / "model"
    save_file(tensors | {"mu": np.full(3, 0.5), "sigma": np.full(3, 0.25)}, source)
    done = run_convert(pytestconfig, source=source, recipe="bandlimited_resnet20", data=data, n=16, out=out)
    assert done.returncode == 1 and "error: The recipe does not fit" in done.stderr
    assert not out.exists()
