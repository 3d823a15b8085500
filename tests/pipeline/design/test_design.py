import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fitonce.pipeline.design.matrix import NO_VALUES, Design


@given(st.integers(0, 2500) | st.just(9000), st.integers(0, 14), st.integers(0, 4), st.booleans(), st.integers(0, 99))
def test_products_equal_those_of_the_expanded_matrix(rows, width, terms, has_values, seed):
    random = np.random.default_rng(seed)
    dense = tuple(random.normal(5, 1, rows).astype(random.choice(["f4", "f8"])) for _ in range(width))
    centres, size = random.normal(5, 1, width), 1 + width + 4 * terms
    owned = random.permutation(np.arange(1 + width, size)).reshape(terms, 4)  # Terms' columns interleave.
    codes = np.take_along_axis(owned, random.integers(0, 4, (terms, rows)), axis=1).astype(np.int32)
    values = random.normal(size=(terms, rows)) if has_values and terms else NO_VALUES
    x = np.zeros((rows, size))
    x[:, 0] = 1
    for column in range(width):
        x[:, column + 1] = dense[column].astype(float) - centres[column]
    for term in range(terms):
        x[np.arange(rows), codes[term]] = values[term] if len(values) else 1
    vector, slopes, weights = random.normal(size=size), random.normal(size=rows), random.normal(size=rows)

    original = Design(dense, centres, codes, values)
    original.times(vector)
    design = pickle.loads(pickle.dumps(original))
    for column in dense:  # The copy must not read through the original's addresses.
        column[:] = np.nan
    gradient, gram = design.transposed_times(slopes, size), design.gram(weights, size).whole()
    np.testing.assert_allclose(design.times(vector), x @ vector, atol=1e-12)
    np.testing.assert_allclose(design.times_and_squares(vector, vector + 1)[1], x**2 @ (vector + 1), atol=1e-12)
    np.testing.assert_allclose(gradient, x.T @ slopes, atol=1e-10)
    for power in (2, 4):
        sums = design.transposed_times(slopes, size, power=power)
        np.testing.assert_allclose(sums, (x**power).T @ slopes, atol=1e-10)
    np.testing.assert_allclose(gram, x.T @ (x * weights[:, None]), atol=1e-10)
    np.testing.assert_allclose(design.reach(size), np.abs(x).max(axis=0, initial=0), atol=1e-6)
