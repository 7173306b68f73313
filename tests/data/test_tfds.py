"""Real TFDS data sets, built offline with the names, features and keys of the stock ones."""

import io
import os
import sys
import tarfile

import chex
import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.core.utils import gcs_utils

from jaxrobust.data import Preprocessing, load_data
from jaxrobust.errors import InputError


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)


def encoded(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    file.seek(0)
    return file


def prepare(dataset, splits, shape=(8, 8, 3), config=None, file_format="array_record", tensor=None):
    """`splits` maps each name to pairs of a key and an example."""
    kinds = {
        "image": tfds.features.Image(shape=shape) if tensor is None else tensor,
        "label": tfds.features.ClassLabel(num_classes=102),
        "id": tfds.features.Text(),
        "file_name": tfds.features.Text(),
    }
    features = tfds.features.FeaturesDict({key: kinds[key] for key in next(iter(splits.values()))[0][1]})

    class StandIn(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = dataset
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=config)] if config else []

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples(examples) for split, examples in splits.items()}

        def _generate_examples(self, examples):
            for key, example in examples:
                yield key, example | {"image": encoded(example["image"])} if tensor is None else example

    builder = StandIn(data_dir=os.environ["TFDS_DATA_DIR"], file_format=file_format)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=2))
    return builder


def cifar_splits(pixels, labels):
    parts = {"test": slice(14), "train": slice(14, 20)}
    return {
        split: [
            (index, {"id": f"{split}_{index:05d}", "image": image, "label": label})
            for index, (image, label) in enumerate(zip(pixels[part], labels[part], strict=True))
        ]
        for split, part in parts.items()
    }


@pytest.mark.parametrize(("name", "file_format"), [("cifar10", "array_record"), ("cifar100", "parquet")])
def test_cifar_in_original_order(pixels, labels, as_bytes, name, file_format):
    builder = prepare(name, cifar_splits(pixels, labels), file_format=file_format)
    assert [example["label"] for example in builder.as_data_source("test")] != labels[:14].tolist()
    test = load_data(f"tfds:{name}", n=9, offset=2, preprocessing=Preprocessing(8, 12))
    chex.assert_trees_all_equal((as_bytes(test), test.labels), (pixels[2:11], labels[2:11]))
    chex.assert_trees_all_equal(as_bytes(load_data(f"tfds:{name}", split="train")), pixels[14:])
    with pytest.raises(InputError, match="only 14 images"):
        load_data(f"tfds:{name}", n=15)
    with pytest.raises(InputError, match="one of: test, train"):
        load_data(f"tfds:{name}", split="test[:5]")


@pytest.mark.parametrize(("name", "default"), [("imagenet2012", "validation"), ("oxford_flowers102", "test")])
def test_photos_by_class_then_name(pixels, labels, as_bytes, name, default):
    names = np.array([f"{index:02d}.JPEG" for index in range(20)])
    examples = [
        (str(file), {"file_name": str(file), "image": image, "label": label})
        for file, image, label in zip(names, pixels, labels, strict=True)
    ]
    other = "test" if default == "validation" else "validation"
    unlabelled = [(key, example | {"label": -1}) for key, example in examples]
    prepare(name, {default: examples, other: unlabelled}, (None, None, 3))
    data = load_data(f"tfds:{name}", preprocessing=Preprocessing(6, 8))
    order = np.argsort(labels, kind="stable")
    assert data.ids.tolist() == names[order].tolist()
    chex.assert_trees_all_equal((as_bytes(data), data.labels), (pixels[order, 1:7, 1:7], labels[order]))
    assert load_data(f"tfds:{name}", split=other).labels is None


@pytest.mark.parametrize(("ours", "theirs"), [("glass_blur", "frosted_glass_blur"), ("elastic_transform", "elastic")])
def test_cifar10_corrupted_has_its_shuffle_undone(pixels, labels, as_bytes, ours, theirs):
    examples = [(index, {"image": pixels[index], "label": labels[index]}) for index in range(20)]
    prepare("cifar10_corrupted", {"test": examples}, config=f"{theirs}_3")
    for suffix, split in [("", f"{ours}:3"), (f"/{ours}_3", None), (f"/{theirs}_3", "test")]:
        data = load_data(f"tfds:cifar10_corrupted{suffix}", split=split)
        chex.assert_trees_all_equal((as_bytes(data), data.labels), (pixels, labels))
    with pytest.raises(InputError, match="CORRUPTION:SEVERITY"):
        load_data("tfds:cifar10_corrupted")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cifar10", r'not prepared .* pip install "\.\[tfds-prepare\]"'),
        ("cifar10_corrupted/fog_1", "tfds-prepare"),
        ("cifar11", "no data set of this name"),
        ("huggingface:cifar10", "not a TFDS name"),
    ],
)
def test_data_that_is_not_there(monkeypatch, name, message):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(InputError, match=message):
        load_data(f"tfds:{name}")


def test_tfrecord_names_the_extra(pixels, labels, monkeypatch):
    info = prepare("cifar10", cifar_splits(pixels, labels)).data_path / "dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(InputError, match=r"TFRecord.*tfds-prepare"):
        load_data("tfds:cifar10")


def test_images_stored_as_tensors(pixels, labels, as_bytes):
    tensor = tfds.features.Tensor(shape=(8, 8, 3), dtype=np.uint8, encoding="bytes")
    prepare("mine", cifar_splits(pixels, labels), tensor=tensor)
    chex.assert_trees_all_equal(as_bytes(load_data("tfds:mine")), pixels[:14])


def test_corrupted_data_in_an_unknown_order(pixels, labels, monkeypatch):
    monkeypatch.setattr("jaxrobust.data.tfds_source._CIFAR_TEST_SIZE", 20)
    examples = [(index, {"image": pixels[index], "label": labels[index]}) for index in range(20)]
    prepare("cifar10_corrupted", {"test": examples}, config="fog_1")
    with pytest.raises(InputError, match="order could not be restored"):
        load_data("tfds:cifar10_corrupted", split="fog:1")


def test_a_lost_shard(pixels, labels):
    next(prepare("cifar10", cifar_splits(pixels, labels)).data_path.glob("*test.array_record*")).unlink()
    with pytest.raises(InputError, match="prepare it again"):
        load_data("tfds:cifar10")


def test_tfrecord_with_tensorflow(pixels, labels, as_bytes):
    pytest.importorskip("tensorflow")
    prepare("cifar10", cifar_splits(pixels, labels), file_format="tfrecord")
    data = load_data("tfds:cifar10")
    chex.assert_trees_all_equal((as_bytes(data), data.labels), (pixels[:14], labels[:14]))


def test_the_stock_imagenet_builder_is_prepared_with_tensorflow(tmp_path, pixels):
    pytest.importorskip("tensorflow")
    with pytest.raises(InputError, match="manual"):
        load_data("tfds:imagenet2012")
    manual = tmp_path / "downloads" / "manual"
    manual.mkdir(parents=True, exist_ok=True)
    with tarfile.open(manual / "ILSVRC2012_img_val.tar", "w") as archive:
        for index in range(1, 5):
            file = tmp_path / f"ILSVRC2012_val_{index:08d}.JPEG"
            Image.fromarray(pixels[index]).save(file)
            archive.add(file, file.name)
    data = load_data("tfds:imagenet2012")
    assert data.labels.tolist() == [65, 230, 809, 970]
    chex.assert_trees_all_equal(data.read(np.array([3])), load_data(tmp_path / data.ids[3]).read(np.array([0])))
