"""Which weights are taken from each trainer's layout."""

import argparse
import pickle
import zipfile

import numpy as np
import pytest

from checkpoints_convert.reading import read_weights
from jaxrobust.errors import InputError

RAW, TAKEN = 1.0, 2.0
NAMES = ["conv.weight", "bn.running_mean", "fc.weight"]


def model(value, prefix=""):
    return {prefix + name: np.full((3, 3), value, np.float16) for name in NAMES}


OPTIMISER = {"state": {"conv.weight": model(RAW)}, "param_groups": [{"lr": 0.1}]}
COUNT = np.array(7)


@pytest.fixture
def read(tmp_path):
    def read(tree, **options):
        with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
            archive.writestr("model/data.pkl", pickle.dumps(tree, 2))
        return read_weights(tmp_path / "model.pt", **options)

    return read


LAYOUTS = {
    "bare with metadata": ({**model(TAKEN), "epoch": 3}, "", ()),
    "compiled DataParallel": (model(TAKEN, "_orig_mod.module."), "", ()),
    "AveragedModel": ({"n_averaged": COUNT, **model(TAKEN, "module.")}, "", ()),
    "MadryLab": ({"model": model(TAKEN, "module."), "optimizer": OPTIMISER}, "model", ()),
    "Rice": ({"state_dict": model(TAKEN), "test_acc": np.array(0.8), "rng": np.zeros(9)}, "state_dict", ()),
    "Kireev": ({"best": model(RAW), "last": model(TAKEN)}, "last", ("best",)),
    "Wang": (
        {"unaveraged_model_state_dict": model(RAW), "model_state_dict": model(TAKEN)},
        "model_state_dict",
        ("unaveraged_model_state_dict",),
    ),
    "timm": (
        {"state_dict": model(RAW), "state_dict_ema": model(TAKEN), "args": argparse.Namespace(lr=1)},
        "state_dict_ema",
        ("state_dict",),
    ),
    "DeiT": ({"model": model(RAW), "model_ema": model(TAKEN)}, "model_ema", ("model",)),
    "Lightning averaging": (
        {"current_model_state": model(RAW), "state_dict": model(TAKEN), "optimizer_states": [OPTIMISER]},
        "state_dict",
        ("current_model_state",),
    ),
    "average beside bare keys": ({**model(RAW, "module."), **model(TAKEN, "ema.")}, "ema", ("model",)),
    "tuple": ((OPTIMISER, model(TAKEN)), "1", ()),
    "nested": ({"run": {"my_net": model(TAKEN)}}, "run/my_net", ()),
    "moments": ({"net": model(TAKEN), "exp_avg": model(RAW)}, "net", ()),
    "metrics": ({"net": model(TAKEN), "avg": {"confusion": np.eye(3)}}, "net", ()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_default_entry(read, layout):
    tree, entry, others = LAYOUTS[layout]
    weights = read(tree)
    assert (weights.entry, weights.others, list(weights.tensors)) == (entry, others, NAMES)
    assert all(value.dtype == np.float32 and (value == TAKEN).all() for value in weights.tensors.values())
    for other in others:
        assert read(tree, weights=other).tensors["fc.weight"][0, 0] == RAW


@pytest.mark.parametrize(
    ("raw", "average", "extras"),
    [
        ("model.", "ema.", {}),
        ("model.", "model_ema.module.", {"model_ema.n_averaged": COUNT}),
        ("model.", "ema.model.", {}),
        ("model.", "ema.ema_model.", {**model(RAW, "ema.online_model."), "ema.step": COUNT}),
        ("online_model.", "ema_model.", {"initted": COUNT, "step": COUNT}),
    ],
)
def test_a_state_dict_with_its_average_is_two_sets(read, raw, average, extras):
    tree = {"state_dict": {"mean": np.zeros(3), **model(RAW, raw), **model(TAKEN, average), **extras}}
    default = read(tree)
    (other,) = default.others
    assert other == f"state_dict/{raw[:-1]}"
    for weights, value in [(default, TAKEN), (read(tree, weights=other), RAW)]:
        assert list(weights.tensors) == ["mean", *(raw + name for name in NAMES)]
        assert weights.tensors[f"{raw}fc.weight"][0, 0] == value
    assert read(tree, weights="state_dict").entry == default.entry
    assert read(tree, weights=raw[:-1]).entry == other


@pytest.mark.parametrize(
    "tree",
    [
        model(RAW, "model.") | model(RAW, "attacker.model."),
        model(RAW, "layer1.") | model(RAW, "layer2."),
        model(RAW, "layer1.ema.") | model(RAW, "layer2.ema."),
        model(RAW) | {"avg.conv.weight": np.zeros((3, 3))},
        model(RAW) | model(RAW, "module."),
        {"w": np.eye(2), "b": np.zeros(2)},
    ],
)
def test_look_alikes_are_left_whole(read, tree):
    weights = read(tree)
    assert (list(weights.tensors), weights.others) == (list(tree), ())


def test_inner_wrappers_go_and_other_prefixes_stay(read):
    assert list(read(model(RAW, "1.module.")).tensors) == [f"1.{name}" for name in NAMES]


def test_weights_beats_prefer_which_beats_the_default(read):
    tree = {"last": model(1), "best": model(2), "ema": model(3)}
    assert read(tree).entry == "ema"
    assert read(tree, prefer=["absent", "last", "best"]).entry == "last"
    assert read(tree, prefer=["last"], weights="best").entry == "best"


def test_an_open_choice_is_left_to_the_user(read):
    tree = {"teacher": model(1), "student": model(2)}
    with pytest.raises(InputError, match="several sets of weights: 'teacher', 'student'"):
        read(tree)
    with pytest.raises(InputError, match=r"no weights called 'ema'.*'teacher', 'student'"):
        read(tree, weights="ema")


def test_optimiser_state_is_never_weights(read):
    with pytest.raises(InputError, match="no model weights"):
        read(OPTIMISER)
    with pytest.raises(InputError, match="no weights called 'optimizer'"):
        read({"model": model(1), "optimizer": OPTIMISER}, weights="optimizer")
