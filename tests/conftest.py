from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    if not SHARED_DATA.is_dir():
        pytest.skip("the reference checkpoints and data are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def reference_model(shared):
    from checkpoints_convert import convert

    return convert(shared / "resnet20_at.pth.tar", "bandlimited_resnet20")


@pytest.fixture(scope="session")
def cifar(shared):
    with np.load(shared / "cifar10_test_2000.npz") as data:
        return data["images"] / np.float32(255), data["labels"]


@pytest.fixture(scope="session")
def golden(shared):
    return dict(np.load(shared / "resnet20_at_golden.npz"))
