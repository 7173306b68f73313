import chex
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxrobust as jr
from jaxrobust.smoothing import bounds, sequential
from tests import toys

SIGMA = 0.25


def half_space(images):
    """Class 1 where the first pixel is above 0.5. Smoothing leaves it unchanged, with radius |x - 0.5|."""
    return (images[:, 0, 0] - 0.5) * jnp.array([-1.0, 1.0])


def at_margin(margin, count):
    return np.full((count, 1, 1, 1), 0.5 + margin, np.float32)


@given(st.integers(1, 10**6), st.floats(0, 1), st.floats(1e-6, 0.2))
def test_bounds_are_scipys_exact_interval(trials, share, alpha):
    hits = round(share * trials)
    interval = stats.binomtest(hits, trials).proportion_ci(1 - 2 * alpha)
    found = bounds.lower_bound(hits, trials, alpha), bounds.upper_bound(hits, trials, alpha)
    assert found == pytest.approx(tuple(interval), abs=1e-9)
    assert 0 <= stats.norm.ppf(max(found[0], 0.5)) - bounds.radius_for(found[0], 1) < 1.001e-6


@pytest.mark.parametrize("early_stop", [False, True])
def test_certificates_pass_the_true_margin_no_more_often_than_alpha(early_stop):
    # The radii crowd just above the margin, where stopping at a lucky moment would do most harm.
    options = {"radii": (0.2501, 0.26, 0.27), "early_stop": early_stop, "alpha": 0.05, "selection_samples": 25}
    found = jr.certify(half_space, at_margin(0.25, 4000), SIGMA, 500, key=toys.KEY, **options)
    wrong = (found.radius > 0.25) | (found.prediction == 0)
    assert stats.binomtest(int(wrong.sum()), 4000, 0.05, alternative="greater").pvalue > 0.01
    if not early_stop:
        assert wrong.mean() > 0.025
        assert found.radius.mean() > 0.215


def test_certificates_are_tight_and_early_stopping_keeps_them_for_less():
    margins = np.concatenate([np.linspace(-0.45, -0.08, 12), np.linspace(0.08, 0.45, 12)])
    x = (0.5 + margins).astype(np.float32).reshape(-1, 1, 1, 1)
    full = jr.certify(half_space, x, SIGMA, 20_000, key=toys.KEY)
    chex.assert_trees_all_equal(full.prediction, (margins > 0).astype(np.int32))
    assert (np.abs(margins) - full.radius).min() >= 0
    assert (np.abs(margins) - full.radius).max() < 0.025
    early = jr.certify(half_space, x, SIGMA, 20_000, key=toys.KEY, radii=[0.2], early_stop=True)
    chex.assert_trees_all_equal(early.radius >= 0.2, np.abs(margins) > 0.2)
    assert early.samples.sum() < full.samples.sum() / 5


@given(st.integers(1, 10**7))
def test_looks_rise_to_the_cap(samples):
    looks = sequential.looks(samples)
    assert looks[0] > 0
    assert looks[-1] == samples
    assert (np.diff(looks) > 0).all()


def test_abstention_on_the_boundary():
    x = np.concatenate([at_margin(0, 20), at_margin(0.3, 1), at_margin(-0.3, 1)])
    expected = np.array([-1] * 20 + [1, 0])
    found = jr.certify(half_space, x, SIGMA, 1003, key=toys.KEY)
    chex.assert_trees_all_equal(found.prediction, jr.smoothed_predict(half_space, x, SIGMA, key=toys.KEY), expected)
    assert not found.radius[:20].any()


def test_noise_is_added_before_normalisation_and_every_sample_counts():
    model = toys.classifier()
    rescaled = jr.certify(
        lambda x: model.module.apply(model.variables, (x - 0.5) / 0.2), toys.images(3), 0.05, 203, key=toys.KEY
    )
    chex.assert_trees_all_close(jr.certify(model, toys.images(3), 0.05, 203, key=toys.KEY), rescaled)
    sure = jr.certify(half_space, at_margin(0.5, 1), 0.01, 203, key=toys.KEY)
    assert sure.radius[0] == pytest.approx(0.01 * stats.norm.ppf(0.001 ** (1 / 203)), abs=1e-6)


def test_nan_scores_certify_nothing():
    assert jr.certify(lambda x: half_space(x) * jnp.nan, at_margin(0.3, 1), SIGMA, 100, key=toys.KEY).prediction == -1


@pytest.mark.parametrize("model", [jr.AdaptiveBN.create(toys.classifier()), lambda x: toys.linear()[0](x - x.mean(0))])
def test_a_classifier_that_depends_on_its_batch_is_refused(model):
    with pytest.raises(jr.InputError, match="depends on its batch"):
        jr.certify(model, toys.images(2), SIGMA, 100, key=toys.KEY)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"samples": 9}, "at least 10 samples"),
        ({"samples": 100, "radii": [0.5]}, "at least 301 samples"),
        ({"radii": [9]}, "larger sigma"),
        ({"early_stop": True}, "needs the radii"),
        ({"sigma": 0}, "positive"),
        ({"sigma": 64}, "255"),
        ({"alpha": 0.999}, "alpha"),
    ],
)
def test_hopeless_settings_are_refused(settings, cause):
    with pytest.raises(jr.InputError, match=cause):
        jr.certify(half_space, at_margin(0, 1), **{"sigma": SIGMA, **settings}, key=toys.KEY)
