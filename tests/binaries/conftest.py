import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxrobust as jr
from tests import toys


class Workshop:
    """A tiny saved model, 37 images that it labelled, and ways to run the binaries on them."""

    def __init__(self, root):
        self.root, self.model, self.images = root, toys.tiny_resnet(), toys.images(37, seed=3)
        self.labels = toys.labels_of(self.model, self.images)
        jr.save(self.model, root / "model")
        np.savez(root / "data.npz", images=self.images, labels=self.labels)
        np.savez(root / "calibration.npz", images=toys.images(20, seed=4))
        self.inputs = f"--model={root / 'model'}", f"--data={root / 'data.npz'}"

    def start(self, command, *flags, devices=None):
        env = {**os.environ, "JAX_COMPILATION_CACHE_DIR": str(self.root / "cache"), "JAX_PLATFORMS": "cpu"}
        env |= {"JAX_NUM_CPU_DEVICES": str(devices)} if devices else {}
        line = [sys.executable, "-m", "experiments.cli", command, *self.inputs, *flags]
        pipe = subprocess.PIPE
        return subprocess.Popen(line, cwd=Path(__file__).parents[2], env=env, stdout=pipe, stderr=pipe, text=True)

    def start_pair(self, command, *flags):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            cluster = "--distributed", f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--num_processes=2"
        return [self.start(command, *flags, *cluster, f"--process_id={i}", devices=1) for i in range(2)]

    def finish(self, process):
        try:
            out, err = process.communicate(timeout=300)
        finally:
            process.kill()
        assert process.returncode == 0, err
        return out

    def run(self, command, *flags, **options):
        return self.finish(self.start(command, *flags, **options))

    def error(self, command, *flags):
        process = self.start(command, *flags)
        _, err = process.communicate(timeout=300)
        assert process.returncode == 1
        assert "Traceback" not in err
        return err

    def results(self, out):
        return json.loads((out / "results.json").read_text())

    def verdicts(self, out):
        with np.load(out / "per_image.npz") as arrays:
            return {name: array.tolist() for name, array in arrays.items() if name != "seconds"}


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("shop"))
