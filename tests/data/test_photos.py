import chex
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from jaxrobust.data import Preprocessing, load_data
from jaxrobust.data.photos import resize_and_crop
from jaxrobust.errors import InputError

SIDES = st.integers(3, 90)


@pytest.fixture(scope="module")
def transforms():
    return pytest.importorskip("torchvision.transforms")


@pytest.mark.oracle
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("squash", [False, True])
@given(height=SIDES, width=SIDES, size=SIDES, resize=st.none() | SIDES)
@example(height=375, width=500, size=224, resize=256)
@example(height=500, width=333, size=224, resize=235)
@example(height=21, width=37, size=32, resize=None)
def test_resize_and_crop_equal_torchvision(transforms, interpolation, squash, height, width, size, resize):
    image = expected = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    if resize is not None:
        mode = transforms.InterpolationMode(interpolation)
        expected = transforms.Resize((resize, resize) if squash else resize, mode)(image)
    ours = resize_and_crop(image, Preprocessing(size, resize, interpolation, squash))
    chex.assert_trees_all_equal(ours, np.asarray(transforms.CenterCrop(size)(expected)), strict=True)


@pytest.mark.oracle
def test_a_folder_of_jpegs_equals_image_folder(tmp_path, transforms, pixels):
    from torchvision.datasets import ImageFolder

    for index, name in enumerate(["b/9.JPEG", "b/10.JPEG", "a-z/x.jpg", "a/deep/x.jpg", "a/y.jpg", "C/x.jpg"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[index]).resize((50 + 9 * index, 70)).save(tmp_path / name)
    steps = transforms.Compose([transforms.Resize(36), transforms.CenterCrop(32), transforms.ToTensor()])
    images, labels = zip(*ImageFolder(tmp_path, steps), strict=True)
    data = load_data(tmp_path, preprocessing=Preprocessing(32, 36), classes=4)
    chex.assert_trees_all_equal(data.read(np.arange(6)), np.stack(images).transpose(0, 2, 3, 1))
    assert tuple(data.labels) == labels


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "convert", "options"),
    [
        ("grey.png", lambda image: image, {}),
        ("grey_alpha.png", lambda image: image.convert("LA"), {}),
        ("alpha.png", lambda image: image.convert("RGBA"), {}),
        ("palette.png", lambda image: image.convert("P"), {"transparency": bytes([0, 128, 255])}),
        ("palette.gif", lambda image: image, {}),
        ("cmyk.jpg", lambda image: image.convert("CMYK"), {"quality": 100}),
        ("deep.png", lambda image: Image.fromarray(np.asarray(image) * np.uint16(257)), {}),
        ("deep.tif", lambda image: Image.fromarray(np.asarray(image) * np.uint16(257)), {}),
        ("deep.pgm", lambda image: Image.fromarray(np.asarray(image) * np.uint16(257)), {}),
    ],
)
def test_every_colour_mode_gives_the_same_picture(tmp_path, pixels, as_bytes, name, convert, options):
    grey = pixels[:1, ..., :1]
    convert(Image.fromarray(grey[0, ..., 0])).save(tmp_path / name, **options)
    data = load_data(tmp_path / name)
    assert (data.ids.tolist(), data.labels) == ([name], None)
    tolerance = 2 if name.endswith(".jpg") else 0
    chex.assert_trees_all_close(as_bytes(data).astype(int), grey.repeat(3, -1).astype(int), atol=tolerance)


def test_exif_orientation_is_applied(tmp_path, pixels, as_bytes):
    upright = pixels[0, :, :5]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "phone.png", exif=exif)
    chex.assert_trees_all_equal(as_bytes(load_data(tmp_path))[0], upright)


def test_photos_get_the_preprocessing_even_at_the_models_size(tmp_path, write_photos, pixels, as_bytes):
    write_photos(tmp_path, ["a.png"])
    expected = np.asarray(Image.fromarray(pixels[0]).resize((16, 16), Image.Resampling.BILINEAR))[4:12, 4:12]
    data = load_data(tmp_path, preprocessing=Preprocessing(8, 16))
    chex.assert_trees_all_equal(as_bytes(data)[0], expected)
    assert data.digest() != load_data(tmp_path).digest()


def test_mixed_sizes_need_a_preprocessing(tmp_path, write_photos, as_bytes):
    write_photos(tmp_path, ["a.png"])
    Image.new("RGB", (2, 1), (9, 8, 7)).save(tmp_path / "tiny.png")
    with pytest.raises(InputError, match=r"tiny\.png: It is 1x2, but image a\.png is 8x8"):
        load_data(tmp_path)
    assert (as_bytes(load_data(tmp_path, preprocessing=Preprocessing(8, 9)))[1] == (9, 8, 7)).all()


@pytest.mark.parametrize("name", ["z.jpg", "z.png"])
@pytest.mark.parametrize("kept", [0, 0.8])
def test_a_broken_image_is_named_at_load(tmp_path, write_photos, pixels, name, kept):
    write_photos(tmp_path, ["a.png"])
    Image.fromarray(pixels[0]).resize((200, 200)).save(tmp_path / name)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(InputError, match=f"image {name}: .* remove it"):
        load_data(tmp_path, preprocessing=Preprocessing(8, 8))
    assert len(load_data(tmp_path, n=1)) == 1


@pytest.mark.parametrize(
    ("name", "mode", "size", "message"),
    [
        ("huge.png", "1", (14_000, 14_000), "too large"),
        ("sliver.png", "L", (1, 5000), "200 times"),
        ("floats.tif", "F", (8, 8), "32-bit"),
    ],
)
def test_unusable_images(tmp_path, name, mode, size, message):
    Image.new(mode, size).save(tmp_path / name)
    with pytest.raises(InputError, match=message):
        load_data(tmp_path, preprocessing=Preprocessing(224, 256))
