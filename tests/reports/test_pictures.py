import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxrobust as jr
from jaxrobust.data import shifts
from jaxrobust.reports import finished, gallery, pictures
from jaxrobust.runs.chunks import Run

IMAGES = np.random.default_rng(0).random((6, 4, 4, 1), np.float32)
LABELS = np.arange(6) % 3
DATA = jr.from_arrays(IMAGES, LABELS)


class Tiny(nn.Module):
    @nn.compact
    def __call__(self, images):
        return nn.Dense(3)(nn.BatchNorm(use_running_average=True)(images).reshape(len(images), -1))


@pytest.fixture(scope="module")
def model():
    return jr.Classifier(Tiny(), jax.jit(Tiny().init)(jax.random.key(0), IMAGES))


@pytest.fixture
def saved(model, write_run):
    def save(defenses, **options):
        place = write_run("run")
        pictures.save(place, model, DATA, jr.Evaluation(defenses, jr.DefenseSettings(codip_steps=2), **options), Run())
        return finished.read([place])[0]

    return save


@pytest.mark.parametrize("name", ["codip", "adaptive_bn+codip"])
def test_pictured_distances_are_those_of_the_evaluated_defence(model, saved, name):
    arrays = saved(["none", name]).arrays(pictures.FILE)
    scores = jr.defend(model, name, DATA.image_shape, jr.DefenseSettings(codip_steps=2))(IMAGES)
    moved = np.linalg.norm((arrays["codip_images"] - IMAGES[:3, None]).reshape(3, 3, -1), axis=-1)
    chex.assert_trees_all_close(arrays["codip_distances"], moved, -np.asarray(scores)[:3], atol=1e-5)


def test_gradients_come_from_the_static_and_the_adapted_model(model, saved):
    noise = shifts.Shift("gaussian", 0.5)
    run = saved(["adaptive_bn"], shifts=[noise])
    arrays, noisy = run.arrays(pictures.FILE), shifts.generate(DATA, noise, 0).read(np.arange(6))
    gradient = jax.jit(jax.grad(lambda x, m: -jax.nn.log_softmax(m(x))[np.arange(3), LABELS[:3]].sum()))
    for kind, classifier in (("static", model), ("adapted", jr.adapt_bn(model, noisy))):
        chex.assert_trees_all_close(arrays[f"gradient_{kind}"][1], gradient(noisy[:3], classifier), atol=1e-5)
    assert "".join(gallery.sections(run)).count("<img") == 3 * 2 * 3


def test_other_evaluations_have_no_pictures(saved):
    assert not saved(["none", "adaptive_bn"], shifts=[shifts.Shift("fog", 3)]).arrays(pictures.FILE)


def test_class_names_stay_text_and_must_fit_the_model(saved):
    run = saved(["codip"])
    assert "class 2" in "".join(gallery.sections(run))
    named = "".join(gallery.sections(run, ["<i>", '"', "c"]))
    assert "&lt;i&gt;" in named
    assert "<i>" not in named
    with pytest.raises(jr.InputError, match="has 3 classes, and 2 names"):
        list(gallery.sections(run, ["a", "b"]))
