import codecs
import pickle
import struct
from pathlib import Path

import chex
import numpy as np
import pytest

from jaxrobust.data import from_arrays, load_data
from jaxrobust.errors import InputError


@pytest.fixture
def load_tensors(tmp_path):
    torch = pytest.importorskip("torch")
    from checkpoints_convert.reading import read_file

    def load(build, **options):
        torch.save(build(torch.from_numpy), tmp_path / "adversarial.pth")
        return load_data(tmp_path / "adversarial.pth", read_torch=read_file, **options)

    return load


@pytest.mark.oracle
@pytest.mark.parametrize(
    ("pack", "labelled"),
    [
        (lambda x, y: x, False),
        (lambda x, y: x.permute(0, 2, 3, 1), False),
        (lambda x, y: {"adv_complete": x}, False),
        (lambda x, y: (x, y), True),
        (lambda x, y: {"x_adv": x, "y": y.tolist(), "eps": 0.03}, True),
    ],
)
def test_saved_tensors(load_tensors, pixels, labels, pack, labelled):
    images = pixels / np.float32(255)
    data = load_tensors(lambda tensor: pack(tensor(images.transpose(0, 3, 1, 2).copy()), tensor(labels)))
    chex.assert_trees_all_equal(data.read(np.arange(20)), images)
    assert data.digest() == from_arrays(images, labels if labelled else None).digest()


@pytest.mark.oracle
def test_one_tensor_for_each_attack(load_tensors, pixels, as_bytes):
    def build(tensor):
        return {"apgd-ce": tensor(pixels[:4]), "square": tensor(pixels[4:])}

    with pytest.raises(InputError, match="apgd-ce, square"):
        load_tensors(build)
    chex.assert_trees_all_equal(as_bytes(load_tensors(build, split="apgd-ce")), pixels[:4])


@pytest.mark.oracle
def test_weights_are_not_images(load_tensors):
    with pytest.raises(InputError, match="model's weights"):
        load_tensors(lambda tensor: {"conv1.weight": tensor(np.zeros((16, 3, 3, 3)))})


def test_a_torch_file_needs_a_reader(tmp_path):
    (tmp_path / "adversarial.pt").touch()
    with pytest.raises(InputError, match="read_torch"):
        load_data(tmp_path / "adversarial.pt")


class Python2Pickler(pickle._Pickler):
    """Writes text and bytes as Python 2's str, which is what the published files hold."""

    def save(self, value, save_persistent_id=True):
        if not isinstance(value, str | bytes):
            return super().save(value, save_persistent_id)
        raw = codecs.encode(value, "latin1") if isinstance(value, str) else value
        return self.write(pickle.BINSTRING + struct.pack("<i", len(raw)) + raw)


@pytest.fixture
def images():
    return np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)


def write_batch(path, images, pickler=Python2Pickler, protocol=2, **labels):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        pickler(file, protocol).dump({"data": images.transpose(0, 3, 1, 2).reshape(-1, 3072), **labels})


@pytest.mark.parametrize("form", [(Python2Pickler, 2), *((pickle.Pickler, number) for number in (2, 4, 5))])
def test_cifar10_folder(tmp_path, images, as_bytes, form):
    folder = tmp_path / "cifar-10-batches-py"
    for index, name in enumerate([*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]):
        write_batch(folder / name, images[2 * index : 2 * index + 2], *form, labels=[index, 9])
    test, train = load_data(tmp_path), load_data(folder, split="train")
    chex.assert_trees_all_equal((as_bytes(test), as_bytes(train)), (images[10:], images[:10]))
    assert test.labels.tolist() == [5, 9]
    assert train.labels[::2].tolist() == [0, 1, 2, 3, 4]


def test_cifar100_gives_fine_labels(tmp_path, images):
    write_batch(tmp_path / "cifar-100-python/test", images[:2], coarse_labels=[1, 2], fine_labels=[49, 33])
    assert load_data(tmp_path).labels.tolist() == [49, 33]
    (tmp_path / "cifar-10-batches-py").mkdir()
    with pytest.raises(InputError, match="Pass one of them"):
        load_data(tmp_path)


def test_a_cifar_batch_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "test_batch").write_bytes(pickle.dumps({"data": Touch()}))
    with pytest.raises(InputError, match=r"test_batch: .*was not run"):
        load_data(tmp_path)
    assert not (tmp_path / "ran").exists()
