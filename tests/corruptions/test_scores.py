import chex
import numpy as np
import pytest

from jaxrobust.corruptions import NAMES, mce
from jaxrobust.errors import InputError

ACCURACIES = [11.4, 10.6, 7.7, 18.0, 17.4, 21.4, 20.2, 13.3, 17.3, 18.1, 43.5, 14.7, 35.4, 28.2, 39.3]
ALEXNET = {name: 1 - accuracy / 100 for name, accuracy in zip(NAMES, ACCURACIES, strict=True)}


@pytest.mark.parametrize("factor", [1, 0.5])
def test_a_multiple_of_alexnets_errors_scores_that_multiple(factor):
    errors = {name: factor * error for name, error in ALEXNET.items()}
    chex.assert_trees_all_close(mce(errors, factor * 0.435), (factor, factor))


def test_each_corruption_is_normalised_before_the_mean():
    errors = ALEXNET | {"brightness": 0.435, "spatter": 1.0}
    chex.assert_trees_all_close(mce(errors, 0.435), ((14 + 0.435 / 0.565) / 15, 14 / 15))


def test_a_missing_corruption_is_named():
    with pytest.raises(InputError, match="Add fog"):
        mce({name: 0.5 for name in NAMES if name != "fog"}, 0.2)


@pytest.mark.parametrize(("snow", "clean"), [(86.7, 0.4), (np.nan, 0.4), (0.8, 43.5)])
def test_errors_must_be_shares(snow, clean):
    with pytest.raises(InputError, match="from 0 to 1"):
        mce(ALEXNET | {"snow": snow}, clean)
