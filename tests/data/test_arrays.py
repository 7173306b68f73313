import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import chex
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrobust.data import Preprocessing, from_arrays, load_data
from jaxrobust.errors import InputError


def save_folder(path, images, labels):
    path.mkdir()
    np.save(path / "images.npy", images)
    np.save(path / "labels.npy", labels)


def save_by_column(path, images, labels):
    np.savez(path, images=np.asfortranarray(images), labels=labels)


@pytest.fixture
def load_saved(tmp_path):
    def load(*arrays, options=None, **named):
        np.savez(tmp_path / "set.npz", *arrays, **named)
        return load_data(tmp_path / "set.npz", **(options or {}))

    return load


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, save_folder, save_by_column])
@pytest.mark.parametrize("dtype", ["uint8", "float32", ">f8"])
def test_rows_come_back_in_any_order_from_any_thread(tmp_path, pixels, labels, save, dtype):
    expected = pixels / np.float32(255)
    save(tmp_path / "set.npz", images=pixels if dtype == "uint8" else expected.astype(dtype), labels=labels)
    data = load_data(tmp_path / "set.npz", n=12, offset=5)
    orders = np.random.default_rng(0).integers(0, 12, (8, 30))
    with ThreadPoolExecutor(2) as pool:
        images = np.stack(list(pool.map(data.read, orders)))
    chex.assert_trees_all_equal(images, expected[5 + orders], strict=True)
    chex.assert_trees_all_equal(data.labels, labels[5:17].astype(np.int32), strict=True)
    assert data.ids.tolist() == data.positions.tolist() == list(range(5, 17))
    assert data.image_shape == (8, 8, 3)


@pytest.mark.parametrize(
    "keys", [("x", "y"), ("X_test", "Y_test"), ("data", "targets"), ("x_adv", "label"), ("arr_0", "arr_1")]
)
def test_usual_keys(load_saved, pixels, labels, keys):
    data = load_saved(**dict(zip(keys, (pixels, labels), strict=True)), settings={"seed": 0}, eps=0.03)
    assert data.digest() == from_arrays(pixels, labels).digest()


def test_true_labels_win_over_attack_targets(load_saved, pixels, labels):
    chex.assert_trees_all_equal(load_saved(images=pixels, targets=labels + 1, labels=labels).labels, labels)


@pytest.mark.parametrize(("split", "part"), [(None, slice(15, 20)), ("train", slice(15))])
def test_splits_of_a_keras_file(load_saved, pixels, labels, split, part):
    arrays = {"x_train": pixels[:15], "y_train": labels[:15], "x_test": pixels[15:], "y_test": labels[15:]}
    data = load_saved(**arrays, options={"split": split})
    assert data.digest() == from_arrays(pixels[part], labels[part]).digest()


def test_several_image_arrays_need_a_choice(load_saved, pixels, as_bytes):
    with pytest.raises(InputError, match="Set split to one of: x, x_adv"):
        load_saved(x=pixels, x_adv=pixels[::-1])
    data = load_saved(x=pixels, x_adv=pixels[::-1], options={"split": "x_adv"})
    chex.assert_trees_all_equal(as_bytes(data), pixels[::-1])


def test_labels_as_a_column_one_hot_or_floats(pixels, labels):
    for form in (labels[:, None], np.eye(10)[labels], labels.astype(float), labels.tolist()):
        chex.assert_trees_all_equal(from_arrays(pixels, form).labels, labels)


def test_three_axes_are_one_image_or_grey_ones(tmp_path, pixels, as_bytes):
    for saved, expected in [(pixels[0], pixels[:1]), (pixels[..., 0], pixels[..., :1])]:
        np.save(tmp_path / "mine.npy", saved)
        data = load_data(tmp_path / "mine.npy")
        assert data.labels is None
        chex.assert_trees_all_equal(as_bytes(data), expected, strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 21}, "only 20 images"),
        ({"n": 5, "offset": 16}, "only 20 images"),
        ({"offset": 20}, "only 20 images"),
        ({"n": 0}, "at least 1"),
        ({"offset": -1}, "at least 0"),
        ({"split": "train"}, "no splits"),
        ({"classes": 5}, "out of range"),
    ],
)
def test_impossible_selections(load_saved, pixels, labels, options, message):
    with pytest.raises(InputError, match=f"set.npz: .*{message}"):
        load_saved(pixels, labels, options=options)


def test_a_cap_applies_only_without_n(load_saved, pixels):
    choices = [{"at_most": 5}, {"at_most": 50}, {"at_most": 5, "n": 7}]
    assert [len(load_saved(pixels, options=options)) for options in choices] == [5, 20, 7]


def test_reading_stays_inside_the_selection(load_saved, pixels):
    data = load_saved(pixels, options={"n": 5})
    chex.assert_shape(data.read(np.arange(0)), (0, 8, 8, 3))
    with pytest.raises(IndexError):
        data.read(np.array([5]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda x: x * np.nan, "NaN"), (lambda x: x * 255, "by 255"), (lambda x: x * 4 - 2, "normalised")],
)
def test_one_bad_image_is_named_at_load(load_saved, pixels, spoil, message):
    images = pixels / 255
    images[17] = spoil(images[17])
    with pytest.raises(InputError, match=f"set.npz: image 17.*{message}"):
        load_saved(images, options={"offset": 3})
    assert len(load_saved(images, options={"n": 17})) == 17


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (x.transpose(0, 3, 1, 2), y), "NCHW"),
        (lambda x, y: (x.astype(int), y), "type int64"),
        (lambda x, y: (x.astype(object), y), "never loaded"),
        (lambda x, y: (x, y.astype(object)), "never loaded"),
        (lambda x, y: (x.reshape(20, -1), y), "no images"),
        (lambda x, y: (x[:0], y[:0]), "0 images"),
        (lambda x, y: (x, y[:19]), "one class index per image"),
        (lambda x, y: (x, y, y), "by name"),
    ],
)
def test_bad_arrays(load_saved, pixels, labels, spoil, message):
    with pytest.raises(InputError, match=message):
        load_saved(*spoil(pixels, labels))


def test_only_uint8_of_another_size_is_resized(load_saved, pixels, as_bytes):
    def load(images, size, resize):
        return load_saved(images, options={"preprocessing": Preprocessing(size, resize)})

    chex.assert_trees_all_equal(as_bytes(load(pixels, 8, 12)), pixels)
    chex.assert_trees_all_equal(as_bytes(load(pixels, 6, 8)), pixels[:, 1:7, 1:7])
    chex.assert_shape(as_bytes(load(pixels[..., 0], 12, 14)), (20, 12, 12, 1))
    with pytest.raises(InputError, match="destroy a perturbation"):
        load(pixels / 255, 6, 8)


def test_digest_follows_images_labels_and_selection(load_saved, pixels, labels):
    changed = pixels.copy()
    changed[-1, -1, -1, -1] ^= 1
    sets = [from_arrays(pixels, labels), from_arrays(changed, labels), from_arrays(pixels, labels + 1)]
    sets.append(load_saved(pixels, labels, options={"n": 19}))
    assert len({data.digest() for data in sets}) == 4


@pytest.mark.parametrize("shape", [(10**12, 8, 8, 3), (21, 8, 8, 3)])
def test_a_header_that_claims_too_much(tmp_path, pixels, shape):
    with (tmp_path / "set.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        file.write(pixels.tobytes())
    with pytest.raises(InputError, match="cut short"):
        load_data(tmp_path / "set.npy")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@given(place=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_damage_is_refused_or_harmless(tmp_path_factory, save, place, cut):
    path = tmp_path_factory.mktemp("damaged") / "set.npz"
    images = np.arange(96, dtype=np.uint8).reshape(2, 4, 4, 3)
    save(path, images=images)
    content = bytearray(path.read_bytes())
    index = int(place * len(content))
    content[index] ^= 0xFF
    path.write_bytes(content[:index] if cut else content)
    try:
        digest = load_data(path).digest()
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert digest == from_arrays(images).digest()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, save_folder])
def test_memory_does_not_grow_with_the_file(tmp_path, save):
    def peak(count):
        path = tmp_path / f"{count}.npz"
        save(path, images=np.zeros((count, 64, 64, 3), np.float32), labels=np.zeros(count, int))
        tracemalloc.start()
        data = load_data(path)
        for rows in np.random.default_rng(0).permutation(count).reshape(-1, 50):
            data.read(rows)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(1000) < 1.2 * peak(100)


def test_saved_autoattack_images_are_read_exactly(shared):
    path = shared / "resnet20_at_autoattack_linf_200.npz"
    data = load_data(path, preprocessing=Preprocessing(32, None), classes=10)
    with np.load(path) as saved:
        chex.assert_trees_all_equal((data.read(np.arange(200)), data.labels), (saved["images"], saved["labels"]))


def test_importing_loads_no_reader():
    code = "import sys, jaxrobust.data; print({'PIL', 'tensorflow_datasets'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
