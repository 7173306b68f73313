"""The reference ResNet-20 against the official AutoAttack's saved verdicts."""

import chex
import numpy as np
import pytest

import jaxrobust as jr
from tests import toys


@pytest.mark.slow
def test_fast_breaks_what_the_official_suite_broke(shared, reference_model, cifar):
    official = np.load(shared / "resnet20_at_autoattack_linf_200.npz")
    chex.assert_trees_all_equal(
        toys.labels_of(reference_model, official["images"]) == official["labels"], official["robust"]
    )
    result = jr.fast(reference_model, cifar[0][:200], cifar[1][:200], jr.Threat.parse("linf:8/255"), key=toys.KEY)
    assert (np.asarray(result.robust) & ~official["robust"]).sum() <= 1
    assert not result.warnings
