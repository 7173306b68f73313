import chex
import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxrobust.compute import tiles


def scale(factor, rows):
    return {"product": factor * rows[0] * rows[1]}


@given(st.integers(1, 40))
def test_any_number_of_rows_comes_back_in_order(count):
    values, table, index = np.arange(count, dtype=np.float32), np.float32([1, 10, 100]), np.arange(count) % 3
    found = tiles.map_rows(scale, 2.0, (values, table), 4, (None, index))
    chex.assert_trees_all_equal(found, {"product": 2 * values * table[index]})


def test_under_jit_it_agrees():
    values = np.arange(11, dtype=np.float32)
    found = jax.jit(lambda v: tiles.map_rows(scale, 2.0, (v, v), 4))(values)
    chex.assert_trees_all_close(found["product"], 2 * values**2)


def test_one_trace_serves_every_count():
    chex.clear_trace_counter()

    @chex.assert_max_traces(n=1)
    def double(_, rows):
        return 2 * rows[0]

    for count in (1, 7, 30):
        assert tiles.map_rows(double, (), (np.ones(count, np.float32),), 4).sum() == 2 * count
