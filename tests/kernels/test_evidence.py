from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sojourn.kernels.mixture.evidence import list_rows

ROW = st.tuples(st.integers(0, 4), st.sampled_from([0, 1, 2, 0.1, 1e-300, 1e9]), st.integers(1, 9))


@given(st.lists(ROW, max_size=100))
def test_merging_sums_the_weights_of_equal_rows_and_drops_empty_ones(rows):
    expected = Counter()
    for count, exposure, weight in rows:
        if count or exposure:
            expected[count, exposure] += weight
    counts, exposure, weights = np.array(rows, float).reshape(-1, 3).T.copy()
    tallies, sums, users, places = list_rows(counts[None], exposure, weights, True)
    merged = zip(tallies[1], tallies[0], sums, strict=True)
    assert sorted(merged) == sorted((*row, weight) for row, weight in expected.items())
    assert tallies[:, places].tolist() == [exposure[users].tolist(), counts[users].tolist()]
