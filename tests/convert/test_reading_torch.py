"""The reader against files that PyTorch itself writes."""

import argparse
import collections
import contextlib
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkpoints_convert.reading import Inert, read_file, read_weights
from jaxrobust.errors import InputError

torch = pytest.importorskip("torch")
dill = pytest.importorskip("dill")
nn = torch.nn

pytestmark = pytest.mark.oracle
both_layouts = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
DTYPES += ["complex64", "uint16", "uint32", "float8_e4m3fn", "float8_e5m2"]


class Tagged(torch.Tensor):
    pass


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    path = tmp_path_factory.mktemp("torch") / "model.pt"

    def save(tree, zipped=True, **options):
        path.unlink(missing_ok=True)  # An earlier test's arrays may still map the old file.
        torch.save(tree, path, _use_new_zipfile_serialization=zipped, **options)
        return path

    return save


@pytest.fixture
def network():
    torch.manual_seed(0)
    convolution = nn.Conv2d(3, 3, 3, bias=False)
    network = nn.Sequential(convolution, nn.BatchNorm2d(3), nn.Sequential(nn.ReLU(), convolution))
    network.register_buffer("scratch", torch.ones(2), persistent=False)
    network(torch.rand(2, 3, 8, 8)).sum().backward()
    return network


@st.composite
def views(draw):
    """Views of one storage, at any offset and strides, overlapping and empty ones included."""
    base = (torch.arange(128) % 23).to(getattr(torch, draw(st.sampled_from(DTYPES))))
    axes = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 8)), max_size=4)
    layouts = draw(st.lists(st.tuples(axes, st.integers(0, 20)), min_size=1, max_size=3))
    return [base.as_strided([n for n, _ in axes], [s for _, s in axes], offset) for axes, offset in layouts]


trees = st.recursive(
    views() | st.none() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary(),
    lambda children: (
        st.lists(children, max_size=3)
        | st.tuples(children, children)
        | st.dictionaries(st.text(max_size=4) | st.integers(0, 9), children, max_size=3).map(collections.OrderedDict)
    ),
    max_leaves=6,
)


def assert_same(found, saved):
    if isinstance(saved, torch.Tensor):
        assert (f"torch.{found.dtype}", found.shape) == (str(saved.dtype), saved.shape)
        assert found.tolist() == saved.tolist()
    elif isinstance(saved, dict):
        assert list(found) == list(saved)
        assert_same(list(found.values()), list(saved.values()))
    elif isinstance(saved, list | tuple):
        assert type(found) is type(saved)
        for pair in zip(found, saved, strict=True):
            assert_same(*pair)
    else:
        assert found == saved


@settings(max_examples=60)
@given(st.tuples(views(), trees), st.booleans(), st.sampled_from([pickle, dill]), st.sampled_from([2, 3, 4, 5]))
def test_any_tree_reads_back(save, tree, zipped, module, protocol):
    assert_same(read_file(save(tree, zipped, pickle_module=module, pickle_protocol=protocol)), tree)


@both_layouts
def test_tensor_variants(save, zipped):
    noted, parameter = torch.ones(2), nn.Parameter(torch.ones(2))
    noted.note = parameter.note = "extra state"
    pair = torch.tensor([1 + 2j])
    tensors = [nn.Parameter(torch.eye(2)), parameter, noted, torch.eye(2).as_subclass(Tagged)]
    tensors += [pair.conj(), pair.clone().conj().imag]
    assert_same(read_file(save(tensors, zipped)), [t.resolve_conj().resolve_neg() for t in tensors])


@both_layouts
def test_a_dill_training_checkpoint(save, network, zipped):
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9)
    optimizer.step()
    tree = {
        "model": nn.DataParallel(network).state_dict(),
        "optimizer": optimizer.state_dict(),
        "schedule": eval("lambda step: 0.5**step", {}),
        "args": argparse.Namespace(lr=0.1),
        "history": np.arange(3.0),
    }
    path = save(tree, zipped, pickle_module=dill)
    weights, found = read_weights(path), read_file(path)
    assert (weights.entry, weights.others) == ("model", ())
    assert_same(weights.tensors, network.state_dict())
    assert isinstance(found["schedule"], Inert)
    assert (found["args"].state, found["history"].tolist()) == ({"lr": 0.1}, [0, 1, 2])


@both_layouts
@pytest.mark.parametrize("wrap", [lambda module: module, nn.DataParallel, torch.optim.swa_utils.AveragedModel])
def test_a_whole_module_gives_its_state_dict(save, network, zipped, wrap):
    assert_same(read_weights(save(wrap(network), zipped)).tensors, network.state_dict())


def test_a_live_optimiser_and_scheduler_are_not_weights(save, network):
    optimizer = torch.optim.Adam(network.parameters())
    optimizer.step()
    tree = {"a": optimizer, "b": torch.optim.lr_scheduler.StepLR(optimizer, 1), "c": network}
    assert read_weights(save(tree))[2:] == ("c", ())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_narrow_floats_are_widened(save, dtype):
    weight = torch.linspace(-2, 2, 12).reshape(3, 4).to(dtype).T
    assert_same(read_weights(save({"fc.weight": weight})).tensors, {"fc.weight": weight.float()})


@both_layouts
def test_only_the_chosen_weights_are_copied_and_only_once(save, zipped):
    weight = torch.zeros(2**20)
    state = {"model.weight": weight.detach(), "attacker.model.weight": weight.detach()}
    path = save({"model": state, "optimizer": {"momentum": torch.zeros(2**21)}}, zipped)
    tracemalloc.start()
    try:
        assert list(read_weights(path).tensors) == list(state)
        assert tracemalloc.get_traced_memory()[1] < 1.2 * weight.nbytes
    finally:
        tracemalloc.stop()


@both_layouts
@pytest.mark.parametrize("weight", [torch.eye(2).to_sparse(), torch.empty(2, device="meta")], ids=["sparse", "meta"])
def test_a_special_tensor_is_reported_rather_than_dropped(save, zipped, weight):
    with pytest.raises(InputError, match=r"'fc\.weight' as a sparse, quantised, meta"):
        read_weights(save({"fc.weight": weight, "fc.bias": torch.ones(2)}, zipped))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_named(tmp_path):
    torch.jit.trace(nn.Linear(2, 2), torch.ones(2)).save(str(tmp_path / "model.pt"))
    with pytest.raises(InputError, match="TorchScript"):
        read_weights(tmp_path / "model.pt")


@both_layouts
@pytest.mark.filterwarnings("ignore:.*invalid.*escape sequence")
def test_a_corrupted_checkpoint_loads_or_is_refused(save, network, zipped):
    path = save({"model": network, "ema": network.state_dict(), "history": np.arange(3)}, zipped)
    original, rng, loaded = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    for _ in range(150):
        content = original.copy()
        content[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        path.unlink()
        content.tofile(path)
        with contextlib.suppress(InputError):
            loaded += bool(read_weights(path).tensors)
    assert 0 < loaded < 150
