"""Real weights from Hugging Face, against timm, from a JPEG file to logits."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image

from checkpoints_convert import import_checkpoint
from jaxrobust.data import load_data

pytestmark = [pytest.mark.oracle, pytest.mark.hub]


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k", "wide_resnet50_2.tv_in1k"])
def test_real_weights_match_timm_from_jpeg_to_logits(name, tmp_path):
    timm = pytest.importorskip("timm")
    from benchmarks import parity

    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(40, 215, (12, 16, 3), np.uint8)).resize((501, 375))
    Image.fromarray(np.asarray(coarse) + rng.integers(0, 9, (375, 501, 3), np.uint8)).save(tmp_path / "a.jpg")

    # timm's own download code fails to import with huggingface_hub 2.
    file = hf_hub_download(f"timm/{name}", "model.safetensors")
    net = timm.create_model(name, checkpoint_path=file).eval().requires_grad_(False)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    with Image.open(tmp_path / "a.jpg") as photo:
        expected = net(transform(photo)[None]).numpy()

    model, recipe, _ = import_checkpoint(f"hf:timm/{name}")
    images = load_data(tmp_path / "a.jpg", preprocessing=model.preprocessing).read(np.arange(1))
    assert recipe == "timm"
    assert parity.relative_error(model(images), expected) < parity.TOLERANCE
