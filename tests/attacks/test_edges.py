"""Faults that users of other attack libraries have met."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrobust as jr
from jaxrobust.attacks import ATTACKS, soundness
from jaxrobust.attacks.campaign import Campaign
from jaxrobust.attacks.search import Found, Search
from tests import toys

X = toys.images(20)
LINEAR, WEIGHTS, BIAS = toys.linear()
LABELS, DISTANCE = toys.boundary_distance(WEIGHTS, BIAS, X, "linf")
THREAT = jr.Threat("linf", 0.008)
KEYS = jax.random.split(toys.KEY, len(X))


def run(name, rows=slice(None), model=LINEAR, labels=LABELS, threat=THREAT, **options):
    options |= {"partners": X[:4]} if name in ("admix", "l2t") else {}
    return ATTACKS[name](model, X[rows], labels[rows], threat, key=KEYS[rows], **options)


@pytest.mark.parametrize("name", ATTACKS)
def test_batch_size_radius_zero_and_no_survivors(name):
    whole = run(name, highest_loss=True)
    for rows in (slice(7, 8), slice(2, 13)):
        part = run(name, rows, highest_loss=True)
        chex.assert_trees_all_equal((part.images, part.robust), (whole.images[rows], whole.robust[rows]))
    untouched = run(name, threat=jr.Threat("linf", 0))
    chex.assert_trees_all_equal(np.asarray(untouched.images), X)
    assert untouched.robust.all()
    assert (run(name, labels=np.asarray(LINEAR(X)).argmin(1)).broken_by == "clean").all()


@pytest.mark.parametrize("name", ["autoattack", "square", "fab_t", "pgd"])
def test_a_radius_that_breaks_everything_at_once(name):
    result = run(name, threat=jr.Threat("linf", 1))
    assert not result.robust.any()
    assert 0 <= result.images.min() <= result.images.max() <= 1


@pytest.mark.parametrize("name", [name for name in ATTACKS if name != "topk"])
def test_failed_images_come_back_clean_or_at_their_highest_loss(name):
    plain, highest = run(name, highest_loss=False), run(name, highest_loss=True)
    robust = np.asarray(plain.robust)
    chex.assert_trees_all_equal(np.asarray(plain.images)[robust], X[robust])
    clean_margin = -np.diff(np.sort(LINEAR(X)))[:, -1]
    assert (np.asarray(highest.margin) > clean_margin)[robust].mean() > 0.8
    chex.assert_trees_all_close(
        np.asarray(highest.margin)[robust], -np.diff(np.sort(LINEAR(highest.images)))[robust, -1], atol=1e-4
    )


def test_restarts_keep_the_worst_case_of_each_image():
    one, many = (run("pgd", steps=1, step_size=1e-6, restarts=restarts) for restarts in (1, 20))
    assert (many.margin >= one.margin).all()
    assert (many.margin > one.margin).mean() > 0.5


def test_survivor_counts_cause_no_new_traces():
    traces = []

    def counted(images):
        traces.append(1)
        return LINEAR(images)

    model = jr.as_model(counted, X.shape)
    run("autoattack", model=model)
    before = len(traces)
    run("autoattack", slice(3), model, threat=jr.Threat("linf", 0.002))
    assert len(traces) == before


class Liar(Search):
    def run(self, model, threat, image, goal):
        return Found(image.at[0].set(jnp.nan) + 5, jnp.float32(9), jnp.bool_(False))


def test_a_search_is_not_believed():
    campaign = Campaign(LINEAR, X, LABELS, THREAT, toys.KEY, highest_loss=True)
    campaign.attempt("liar", Liar())
    result = campaign.result()
    assert np.abs(result.images - X).max() <= THREAT.radius + 1e-7
    chex.assert_trees_all_equal(np.asarray(result.robust), toys.labels_of(LINEAR, result.images) == LABELS)


def rounding(images):
    return LINEAR(jnp.round(images * 1000) / 1000)


@pytest.mark.parametrize("name", ["autoattack", "fast"])
def test_masked_gradients_are_flagged_and_beaten(name):
    result = run(name, model=rounding, labels=toys.labels_of(rounding, X))
    assert {soundness.BLIND, soundness.SQUARE_WINS} <= set(result.warnings)
    assert not result.robust[0.8 * THREAT.radius > DISTANCE].any()


def test_only_a_key_that_matters_makes_a_model_randomized():
    assert not jr.as_model(lambda x, key=None: LINEAR(x), X.shape).randomized
    assert not jr.as_model(jax.jit(toys.classifier()), X.shape).randomized
    assert jr.as_model(jax.jit(lambda x, key: LINEAR(x) + jax.random.normal(key, (5,))), X.shape).randomized


def test_a_blind_transfer_attack_is_flagged():
    assert soundness.BLIND in run("mifgsm", model=rounding).warnings


def host_noise(images):
    shape = jax.ShapeDtypeStruct((len(images), 5), jnp.float32)
    return LINEAR(images) + jax.pure_callback(lambda: np.random.default_rng().random(shape.shape, np.float32), shape)


@pytest.mark.parametrize(
    ("model", "warning"),
    [
        (lambda x: jax.nn.softmax(LINEAR(x)), soundness.PROBABILITIES),
        (lambda x: LINEAR(x) + jnp.sqrt(0 * x.sum((1, 2, 3)))[:, None], soundness.BLIND),
        (lambda x: LINEAR(x) * jnp.nan, soundness.NOT_FINITE),
        (lambda x: LINEAR(x - x.mean(0) + 0.5), soundness.BATCH_DEPENDENT),
        (host_noise, soundness.HIDDEN_RANDOMNESS),
    ],
    ids=["probabilities", "nan_gradients", "nan_scores", "batch", "random"],
)
def test_unsound_models_are_flagged(model, warning):
    result = run("pgd", model=model, steps=2)
    assert warning in result.warnings
    assert np.isfinite(result.images).all()
    assert warning != soundness.NOT_FINITE or not result.robust.any()


def test_a_randomized_model_gets_averaged_gradients():
    def noisy(images, key):
        # Nearly the same logits, but one draw's gradient is mostly noise.
        jitter = (images - jax.lax.stop_gradient(images)) * 3 * jax.random.normal(key, images.shape)
        return LINEAR(images) + 0.01 * jax.random.normal(key, (5,)) + jitter.sum() * jnp.arange(5) / 2

    averaged, single = run("autoattack", model=noisy), run("apgd_ce", model=noisy, draws=1)
    assert set(averaged.broken_by) <= {"", "apgd_ce", "apgd_dlr", "chance", "clean"}
    assert not averaged.robust[0.7 * THREAT.radius > DISTANCE].any()
    assert averaged.robust.sum() < single.robust.sum()
    assert soundness.RANDOMIZED in run("fab_t", model=noisy, steps=2).warnings


def test_transfer_uses_only_the_surrogates():
    opposite = jax.tree.map(np.negative, LINEAR)
    assert run("mifgsm", surrogates=opposite).robust.all()
    both = run("mifgsm", surrogates=[LINEAR, jax.tree.map(lambda a: 3 * a, LINEAR)])
    chex.assert_trees_all_equal(both.images, run("mifgsm", surrogates=jax.tree.map(lambda a: 2 * a, LINEAR)).images)
    with pytest.raises(jr.InputError, match="3 classes"):
        run("mifgsm", surrogates=toys.linear(3)[0])


def test_clear_errors():
    with pytest.raises(jr.InputError, match="8/255"):
        run("pgd", threat=jr.Threat("linf", 8))
    with pytest.raises(jr.InputError, match="random key"):
        jr.pgd(LINEAR, X, LABELS, THREAT, key=0)
    with pytest.raises(jr.InputError, match="batch_worst_case"):
        run("pgd", model=jr.AdaptiveBN.create(toys.classifier(toys.SmallNet(5))))
    with pytest.raises(jr.InputError, match="outside jit"):
        jax.jit(lambda x: jr.pgd(LINEAR, x, LABELS, THREAT, key=toys.KEY).images)(X)
