import subprocess
import sys
from pathlib import Path

import chex
import numpy as np

import jaxrobust as jr
from jaxrobust.data import held_out

ROOT = Path(__file__).parents[2]


def sample(name):
    data = jr.load_data(ROOT / "experiments" / "demo_files" / f"cifar10_{name}.npz")
    return data.read(np.arange(len(data)))


def test_calibration_images_are_apart_from_the_test_images():
    test, calibration = sample("test"), sample("calibration")
    chex.assert_shape([test, calibration], (256, 32, 32, 3))
    assert set(held_out.fingerprints(test)).isdisjoint(held_out.fingerprints(calibration))


def test_the_demo_leaves_a_used_folder_alone(tmp_path):
    (tmp_path / "report.html").write_text("theirs")
    command = [sys.executable, "-m", "experiments.cli", "demo", f"--out={tmp_path}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert "new or empty" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]
