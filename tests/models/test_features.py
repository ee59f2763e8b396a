from dataclasses import replace

import numpy as np
import pytest

import sojourn
from sojourn.core.errors import DataError
from sojourn.models.features import MAX_CATEGORIES, Encoding

from populations import users
from support import make_job


def having(values):
    text = any(isinstance(value, str) for value in values)
    values = np.array(values, object if text else float)
    return replace(users(np.zeros((len(values), 1, 1))), features={"x": values})


def encoded(training, scoring=None):
    """What each column stands for, and the columns."""
    encoding = Encoding.learn(having(training), ["x"])
    design = encoding.design(having(training if scoring is None else scoring))
    return [contrast.change for contrast in encoding.contrasts], design[1:]


def test_numbers_are_standardised_and_a_missing_one_is_the_mean():
    values = np.random.default_rng(0).normal(40, 7, 500)
    _, (column,) = encoded(values, [*values, np.nan, np.inf])
    np.testing.assert_allclose(column, [*(values - values.mean()) / values.std(), 0, 0], atol=1e-9)


def test_values_that_are_often_missing_get_a_column_that_says_so():
    changes, (_, missing) = encoded([*range(30), *10 * [np.nan]])
    assert changes[1] == "missing"
    assert missing.tolist() == 30 * [-0.5] + 10 * [1.5]


def test_an_outlier_is_clipped_and_does_not_flatten_the_rest():
    _, (column,) = encoded([*range(1_000), 1e300], [0, 999, 1e6, 1e300])
    assert column[1] - column[0] > 3
    assert column[2] == column[3] < 6


def test_a_flag_that_few_users_have_is_kept_if_they_are_ten():
    assert len(encoded(10 * [1] + 5_000 * [0])[0]) == 1
    assert len(encoded(9 * [1] + 5_000 * [0])[0]) == 0


@pytest.mark.parametrize("spelling", ["{}.5", "{},5", " {},5 ", "{}5e-1"])
@pytest.mark.parametrize("missing", [None, "", "NA", "null"])
def test_text_that_is_all_numbers_is_numeric(spelling, missing):
    text = [*map(spelling.format, range(40)), missing]
    np.testing.assert_array_equal(encoded(text)[1], encoded([*np.arange(40) + 0.5, np.nan])[1])


def test_a_word_where_training_had_numbers_is_missing():
    assert encoded(range(41), ["many", "20"])[1] == pytest.approx(np.zeros((1, 2)))


def test_a_category_that_is_rare_or_unseen_is_the_average_user():
    training = 30 * ["se"] + 10 * [None] + 9 * ["is"]
    changes, design = encoded(training, ["se", None, "is", "mars"])
    assert changes == ["'se' to missing"]
    assert design.tolist() == [[-0.5, 1.5, 0, 0]]


def test_enough_rare_categories_are_pooled_and_the_unseen_join_them():
    training = 30 * ["se"] + [f"town {index}" for index in range(10)]
    changes, design = encoded(training, ["se", "town 3", "mars"])
    assert changes == ["'se' to any other"]
    assert design.tolist() == [[-0.5, 1.5, 1.5]]


def test_categories_are_bounded_and_do_not_depend_on_the_order_of_users():
    training = 10 * [f"c{index}" for index in range(100)]
    changes, _ = encoded(training)
    assert len(changes) == MAX_CATEGORIES
    assert encoded(training[::-1])[0] == changes


def test_numbers_where_training_had_categories_are_read_as_their_text():
    training = 20 * ["1"] + 10 * ["2"] + 10 * ["more"]
    np.testing.assert_array_equal(encoded(training, [1, 2])[1], encoded(training, ["1", "2"])[1])


def test_a_feature_that_users_lack_is_named():
    with pytest.raises(DataError, match="'age'"):
        Encoding.learn(having([1]), ["age"])


@pytest.mark.parametrize("family", ["markov", "dirichlet", "mixture", "drift", "renewal"])
def test_an_id_as_a_feature_has_no_column_and_is_not_saved(family):
    log = sojourn.simulate(users=300, days=200)
    log = log.append_column("email", [[f"{it}@example.com" for it in log["user_id"].to_pylist()]])
    job = make_job(input={"user": "user_id"}, model={"family": family, "features": ["email"]})
    saved = sojourn.run(job, log).model.model.to_dict()
    assert "@" not in str(saved)
    assert not [it for edge in saved["effects"] for it in edge["features"]]
