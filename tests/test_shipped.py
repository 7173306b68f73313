"""What ships with the package: the README's example, and the demo's model, which is saved in format 1."""

import re
from pathlib import Path

import numpy as np

import jaxrobust as jr
from experiments import demo

ROOT = Path(__file__).parents[1]


def test_the_readme_example(monkeypatch):
    monkeypatch.chdir(ROOT)
    (example,), names = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL), {}
    exec(example, names)
    assert 0 < names["attack"].robust.mean() < (names["model"](names["images"]).argmax(1) == names["labels"]).mean()
    assert np.isfinite(names["defended"].distances).sum() == 16 * 3


def test_the_demo_model_opens_and_classifies():
    row = jr.evaluate(jr.load(demo.MODEL), jr.load_data(demo.TEST), jr.Evaluation()).rows[0]
    assert row["n"] == 256
    assert row["accuracy"] > 0.7
