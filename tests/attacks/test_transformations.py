import chex
import jax
import numpy as np

from jaxrobust.attacks import transformations
from tests import toys


def test_each_family_does_what_it_is_named_for():
    image, partner = toys.images(2, (12, 12, 3))
    every = jax.jit(jax.vmap(transformations.transform, (None, 0, None, None)))
    out = np.asarray(every(image, np.arange(98), partner, toys.KEY))
    identity, rotate, _, shuffle, crop, _, scale, admix, dropout, mask, spectrum = np.split(
        out, np.cumsum([1, 10, 10, 10, 9, 9, 10, 10, 10, 10])
    )
    assert transformations.OPERATIONS == 98
    chex.assert_trees_all_close(identity[0], scale[0], image)
    chex.assert_trees_all_close(np.sort(shuffle.reshape(10, -1)), np.tile(np.sort(image.ravel()), (10, 1)))
    chex.assert_trees_all_close(rotate[:, 5:7, 5:7].mean((1, 2, 3)), np.full(10, image[5:7, 5:7].mean()), atol=0.06)
    assert crop.min() >= image.min()
    assert np.ptp(admix[0] / (image + 0.2 * partner)) < 1e-5
    assert 0.05 < (dropout[0] == 0).mean() < 0.15
    assert (mask[0] == 0).mean() == 0.25
    assert 0.04 < (spectrum[0] - image).std() < 0.1
