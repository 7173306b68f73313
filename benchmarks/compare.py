"""Times jaxrobust beside PyTorch in alternating runs, each in a new process with no compilation cache.

    python -m benchmarks.compare --model=CONVERTED --data=CIFAR.npz [--cases=codip,certify] [--repeats=3]

The model is a CIFAR ResNet with zero-padding shortcuts. "seconds" leaves out start-up and compiling, and "whole" is
the entire process. "speed-up" is the first side's median seconds over this side's.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tabulate
from absl import app, flags, logging
from flax import traverse_util

import jaxrobust as jr

from .processes import spawn


class Case(NamedTuple):
    job: str
    images: int
    sides: tuple[str, ...] = ("torch", "tuned", "jax")
    network: str | None = None
    size: int = 32


FAMILIES = {"preact18": (64, 32), "wrn28_10": (16, 32), "resnet50": (8, 224), "xcit_s": (8, 224)}
CASES = {
    "codip": Case("codip", 32, ("torch", "tuned", "jax", "binary")),
    "codip_one": Case("codip", 1),
    "own_model": Case("codip", 8, ("bare_gradients", "jax"), "own"),
    "forward": Case("forward", 2000),
    "gradient": Case("gradient", 512),
    "adaptive_bn": Case("adaptive_bn", 2000, ("torch", "tuned", "jax", "binary")),
    "autoattack": Case("autoattack", 100, ("torch", "jax", "fast")),
    "certify": Case("certify", 16, ("torch", "tuned", "jax", "binary")),
    "train": Case("train", 1280),
    **{f"{name}_forward": Case("forward", 4 * n, network=name, size=size) for name, (n, size) in FAMILIES.items()},
    **{f"{name}_gradient": Case("gradient", n, network=name, size=size) for name, (n, size) in FAMILIES.items()},
}
BINARY = {
    "codip": ("predict", "--defense=codip", "--codip_alpha=0.3", f"--codip_gamma={300 / 3072}"),
    "adaptive_bn": ("predict", "--defense=adaptive_bn", "--rho=1"),
    "certify": ("certify", "--samples=1000", "--radii=0.25"),
}

MODEL = flags.DEFINE_string("model", None, "A converted CIFAR ResNet.", required=True)
DATA = flags.DEFINE_string("data", None, "CIFAR-10 images.", required=True)
CHOSEN = flags.DEFINE_list("cases", list(CASES), "The cases to run.")
SIDES = flags.DEFINE_list("sides", [], "Run only these sides.")
REPEATS = flags.DEFINE_integer("repeats", 3, "Runs of each side.")
N = flags.DEFINE_integer("n", None, "Images, in place of each case's own number.")
OFFSET = flags.DEFINE_integer("offset", 1000, "Images to skip.")
THREAT = flags.DEFINE_string("threat", "linf:8/255", "For the autoattack case.")
PYTHONS = flags.DEFINE_list("pythons", [sys.executable], "Interpreters for jaxrobust, to compare JAX versions.")


def export(model, path):
    flat = {
        key: value
        for tree in (model.params, model.batch_stats)
        for key, value in traverse_util.flatten_dict(tree, sep="/").items()
    }
    np.savez(path, **flat, mean=model.mean, std=model.std)


def measure(case, side, python, scratch):
    if side == "binary":
        out = tempfile.mkdtemp(dir=scratch)
        inputs = f"--model={MODEL.value}", f"--data={scratch / 'data.npz'}", f"--out={out}"
        _, whole, memory = spawn([python, "-m", "experiments.cli", *BINARY[case.job], *inputs])
        row = json.loads(Path(out, "results.json").read_text())["rows"][0]
        return row["seconds"], float("nan"), whole, memory, row["accuracy"]
    peer = side in ("torch", "tuned")
    job = case.job if peer or side == "jax" else side
    model = case.network or (scratch / "weights.npz" if peer else MODEL.value)
    options = json.dumps({"threat": THREAT.value} if case.job == "autoattack" else {})
    output, whole, memory = spawn(
        [python, "-m", "benchmarks.worker", side if peer else "jax", job, model, scratch / "data.npz", options]
    )
    found = json.loads(next(line for line in output.splitlines() if line.startswith('{"seconds"')))
    return found["seconds"], found["compile"], whole, memory, np.mean(found["verdicts"])


def compare(name, scratch):
    case = CASES[name]
    data = jr.load_data(DATA.value, n=N.value or case.images, offset=OFFSET.value)
    images = data.read(np.arange(len(data))).repeat(case.size // 32, 1).repeat(case.size // 32, 2)
    np.savez(scratch / "data.npz", images=images, labels=data.labels)
    runs = {
        (side, python): []
        for side in case.sides
        for python in ([sys.executable] if side in ("torch", "tuned") else PYTHONS.value)
        if side in (SIDES.value or case.sides)
    }
    for _ in range(REPEATS.value):
        for (side, python), found in runs.items():
            found.append(measure(case, side, python, scratch))
    medians = {key: [statistics.median(column) for column in zip(*found, strict=True)] for key, found in runs.items()}
    first = next(iter(medians.values()))[0]
    rows = [[side, version(side, python), first / figures[0], *figures] for (side, python), figures in medians.items()]
    header = [f"{name}, n={len(data)}", "version", "speed-up", "seconds", "compile", "whole", "MiB", "accuracy"]
    print(
        tabulate.tabulate(rows, header, "github", floatfmt=("", "", ".2f", ".2f", ".1f", ".1f", ".0f", ".3f")),
        "\n",
        flush=True,
    )


def version(side, python):
    package = "torch" if side in ("torch", "tuned") else "jax"
    return subprocess.check_output(
        [python, "-c", f"from importlib.metadata import version; print(version('{package}'))"], text=True
    ).strip()


def main(_):
    logging.set_verbosity(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        export(jr.load(MODEL.value), Path(scratch, "weights.npz"))
        for name in CHOSEN.value:
            compare(name, Path(scratch))


if __name__ == "__main__":
    app.run(main)
