from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import sojourn

import paper_figures
from support import example_job, log_table, make_job, shared

JOB = make_job(
    "continuous", input={"state": "label", "time_format": "number", "follow_up": "last_event"}
)


def lifetimes(spans):
    return log_table(
        [row for user, span in enumerate(spans) for row in ((user, 0.0, "a"), (user, span, "b"))]
    )


def test_leaving_one_out_equals_exponential_fits_by_hand():
    spans = np.random.default_rng(0).exponential(3, 10)
    data = paper_figures.Data(
        "", lifetimes(spans).rename_columns(["id", "time", "state"]), "continuous"
    )
    expected = [-stats.expon.logpdf(span, scale=(spans.sum() - span) / 9) for span in spans]
    assert paper_figures.held_out_likelihood(data, {"family": "markov"}) == pytest.approx(
        np.mean(expected)
    )


def test_a_saved_model_is_scored_on_new_users(tmp_path):
    first, second = np.random.default_rng(1).exponential(3, (2, 50))
    fitted = sojourn.run(
        JOB | {"model": {"period": "continuous", "family": "markov"}}, lifetimes(first)
    )
    [row] = sojourn.evaluate(
        JOB, lifetimes(second), model=Path(fitted.folder, "model.json")
    ).to_pylist()
    losses = -stats.expon.logpdf(second, scale=first.mean())
    assert row["negative_log_likelihood"] == pytest.approx(losses.mean())
    assert row["standard_error"] == pytest.approx(stats.sem(losses))


def test_a_move_that_only_held_out_users_make_is_counted_apart():
    rows = [
        (user, time, state) for user in range(40) for time, state in ((0, "a"), (1 + user, "b"))
    ]
    table = sojourn.evaluate(JOB, log_table([*rows, (0, 9, "c")]), folds=4).to_pydict()
    assert (table["users"], table["impossible"]) == ([39, 39], [1, 1])


def test_evaluate_ranks_the_mixture_above_the_chain_and_publishes_nothing(tmp_path):
    table = sojourn.evaluate(example_job("ebmt", output={"path": str(tmp_path)})).to_pydict()
    assert table["model"] == ["markov", "mixture"]
    assert table["negative_log_likelihood"] == pytest.approx([12.4, 9.88], abs=0.03)
    assert not list(tmp_path.iterdir())


def test_the_state_on_day_1800_is_forecast_better_than_in_the_paper():
    shared("ebmt.csv")
    survivors = paper_figures.followed_beyond(paper_figures.real("ebmt"), 1800)
    assert len(survivors.events["id"].unique()) == 935
    without, with_past = paper_figures.state_log_loss(survivors, {"family": "mixture"}, 60, 1800)
    assert with_past <= 0.53
    assert without == pytest.approx(0.736, abs=0.01)
