"""The renewal family's forecasts, against brute force, simulation and the calendar."""

import calendar
import itertools
import json
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
from scipy.special import expit

import sojourn
from sojourn.core.errors import DataError
from sojourn.core.graph import Graph
from sojourn.core.sections import CalendarOptions, ModelOptions
from sojourn.core.sequences import Sequences
from sojourn.core.statistics import Statistics
from sojourn.core.time import Clock
from sojourn.inference.logistic import Logistic
from sojourn.models.interface import Query
from sojourn.models.renewal import RENEWAL
from sojourn.models.renewal.anniversaries import anniversary_kinds
from sojourn.models.renewal.fit.fitting import fit_renewal
from sojourn.models.renewal.loading import load_renewal
from sojourn.models.renewal.moves import Moves
from sojourn.sessions.snapshot import Snapshot

from populations import cut_short
from support import example_job

EPOCH = date(1970, 1, 1)


def users_of(paths, first, size, period="month", **features):
    first, states = np.zeros(len(paths), np.int64) + first, np.concatenate(paths).astype(np.uint8)
    offsets = np.cumsum([0, *map(len, paths)])
    sequences = Sequences(Clock(period, "UTC"), first, first, offsets, states, states % 2)
    return Statistics.of_sequences(
        sequences, size, np.arange(len(paths), dtype=np.uint64), features
    )


def fitted(users, allowed=True, **keywords):
    size = users.counts.shape[1]
    graph = Graph(
        tuple(f"s{it}" for it in range(size)), np.ones((size, size), bool) & allowed, False
    )
    options = ModelOptions(period=users.sequences.clock.period, features=tuple(users.features))
    model = fit_renewal(users, graph, options, **keywords)
    assert model.converged
    return model


def months_after(day, months):
    year, month = divmod(12 * day.year + day.month - 1 + months, 12)
    return date(year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1]))


@pytest.fixture(scope="module")
def users():
    """Three states, a spike at the fifth period of a spell, and one feature of two that matters."""
    random, paths = np.random.default_rng(0), []
    restless, first = random.integers(2, size=1500), random.integers(600, 636, size=1500)
    for mark, begin in zip(restless, first, strict=True):
        path, spent, rate = [random.integers(3)], 1, random.beta(4, 40) * (1 + mark)
        for _ in range(random.integers(638, 641) - begin):
            moves = random.random() < rate + 0.5 * (spent == 5)
            path.append((path[-1] + moves * random.integers(1, 3)) % 3)
            spent = 1 if moves else spent + 1
        paths.append(path)
    kind = np.array(["calm", "restless"], object)[restless]
    return users_of(paths, first, 3, kind=kind, noise=random.normal(size=1500))


@pytest.fixture(scope="module")
def model(users):
    return fitted(users)


def test_derivatives_match_finite_differences():
    random = np.random.default_rng(0)
    problem = Logistic(random.normal(size=(4, 50)), random.random(50) < 0.3, random.random(50))
    point, ridge = random.normal(size=4), random.random(4)
    _, gradient, hessian = problem.derivatives(point, ridge)
    for index, step in enumerate(1e-5 * np.eye(4)):
        up, down = (problem.derivatives(point + it, ridge) for it in (step, -step))
        assert (up.value - down.value) / 2e-5 == pytest.approx(gradient[:, index], abs=1e-6)
        assert (up.gradient - down.gradient) / 2e-5 == pytest.approx(hessian[:, index], abs=1e-6)


@pytest.mark.parametrize("user", [0, 1, 2])
def test_the_forecast_is_the_sum_over_all_futures_of_the_fitted_regressions(users, model, user):
    one, steps = users[[user]], 6
    past, futures = one.sequences.states, np.array(list(itertools.product(range(3), repeat=steps)))
    features = {name: values.repeat(len(futures)) for name, values in one.features.items()}
    lived = users_of([[*past, *it] for it in futures], one.sequences.first, 3, **features)
    moves, chance = Moves.of(lived, model.terms), np.ones(len(futures))
    for step, stick in itertools.product(range(steps), model.sticks):
        entries = lived.sequences.offsets[:-1] + len(past) - 1 + step
        columns = moves.columns(stick, entries, np.full(len(entries), step))
        shared = stick.shared.table(one.sequences.clock, one.sequences.end + step).item()
        taken = expit(shared + sum(stick.effect(*block) for block in columns.items()))
        outcomes = [futures[:, step] == stick.target, np.isin(futures[:, step], stick.rivals)]
        factor = np.select(outcomes, [taken, 1 - taken], 1)
        chance *= np.where(moves.source[entries] == stick.source, factor, 1)
    belief, horizons = model.posterior(one), np.arange(1, steps + 1)
    expected = np.tensordot(chance, np.eye(3)[futures], 1)
    assert belief.distribution(horizons)[0] == pytest.approx(expected, abs=1e-5)
    assert belief.rates()[0, past[-1]] == pytest.approx(expected[0], abs=1e-5)
    for state in range(3):
        reached = (np.cumsum(futures == state, axis=1) > 0) | (past[-1] == state)
        assert belief.reach(f"s{state}", horizons)[0] == pytest.approx(chance @ reached, abs=1e-5)
    longer = cut_short(lived, int(one.sequences.end[0]) + 1)[:: len(futures) // 3]
    assert np.exp(model.score(longer) - model.score(one)) == pytest.approx(expected[0], abs=1e-5)


def test_simulations_agree_with_the_probabilities(users, model):
    copies = 20_000
    for user in range(3):
        clones = replace(users[np.full(copies, user)], key=np.arange(copies, dtype=np.uint64))
        seen = np.eye(3)[model.posterior(clones).simulate(30, seed=1)].mean(axis=0)
        exact = model.posterior(clones[:1]).distribution(np.arange(1, 31))[0]
        assert (np.abs(seen - exact) < 4.5 * np.sqrt(exact * (1 - exact) / copies)).all()


def test_a_users_numbers_are_the_same_in_any_company_and_after_saving(users, model):
    def numbers(model, users):
        belief = model.posterior(users)
        return (
            belief.distribution([1, 20]),
            belief.simulate(20, 3),
            belief.rates(),
            model.score(users),
        )

    saved = json.dumps(model.to_dict(), allow_nan=False)
    assert len(saved) < 20_000
    everyone, loaded = numbers(model, users), load_renewal(json.loads(saved))
    for some in np.arange(len(users))[::-1], np.array([7]), np.arange(3, 100, 9):
        for whole, part in zip(everyone, numbers(loaded, users[some]), strict=True):
            np.testing.assert_array_equal(whole[some], part)


@pytest.mark.parametrize(
    "change", [{"target": 9}, {"watched": [5]}, {"coefficients": {"duration": [1.0]}}]
)
def test_a_damaged_model_is_refused(model, change):
    content = model.to_dict()
    content["sticks"][0] |= change
    with pytest.raises(DataError, match="damaged"):
        load_renewal(content)


def test_users_of_another_period_are_refused_and_no_users_are_not(users, model):
    with pytest.raises(DataError, match=r"same \[model\].period"):
        model.posterior(users_of([[0]], 0, 3, "week")).distribution([1])
    assert model.posterior(users[:0]).distribution([1, 2]).shape == (0, 2, 3)


def test_the_spike_and_the_feature_that_matters_are_found(model):
    assert all(5 in stick.spikes for stick in model.sticks if stick.source == stick.target)
    for move in (it for it in model.effects() if it["source"] != it["target"]):
        kind, noise = move["features"]
        assert abs(np.log(kind["ratio"])) > 0.15
        assert (kind["ratio"] > 1) == kind["change"].endswith("'restless'")
        assert abs(noise["ratio"] - 1) < 4 * noise["ratio_error"]


def test_a_warm_start_or_threads_change_no_forecast(users, model):
    earlier = cut_short(users, 630)
    cold, warm = fitted(earlier, threads=1), fitted(earlier, start=model, threads=2)
    expected = cold.posterior(earlier).distribution([1, 6])
    assert np.abs(warm.posterior(earlier).distribution([1, 6]) - expected).mean() < 0.001


def test_without_their_past_users_differ_only_by_state_features_and_date(model):
    features = {"kind": np.array(["calm"] * 2, object), "noise": np.zeros(2)}
    two = users_of([[0, 0, 0, 0, 0], [1, 2, 0]], [635, 637], 3, **features)
    known, unknown = (model.posterior(two, past=it).distribution([1]) for it in (True, False))
    assert known[0, 0, 0] < known[1, 0, 0] - 0.2
    assert (unknown[0] == unknown[1]).all()


@pytest.mark.parametrize("period", ["day", "week", "month", "quarter", "year", 2.5])
@pytest.mark.parametrize(
    "paths", [[[0]], [[0] * 40] * 30, [[0, 1, 1], [0], [1]], [[0, 1] * 20] * 9]
)
def test_tiny_and_degenerate_logs_give_every_allowed_move_a_chance(paths, period):
    users = users_of(paths, 10, 3, period)
    allowed = np.array([[1, 1, 1], [1, 0, 1], [0, 0, 0]], bool)
    allowed[1, 1] = users.counts[:, 1, 1].any()
    belief = load_renewal(fitted(users, allowed).to_dict()).posterior(users)
    assert ((belief.rates() > 0) == (allowed | np.diag([False, False, True]))).all()
    assert belief.distribution([1, 50]).sum(axis=2) == pytest.approx(1)


def test_seventeen_states_a_year_of_days_ahead():
    random = np.random.default_rng(0)
    paths = (
        np.cumsum((random.random((60, 80)) < 0.2) * random.integers(1, 3, (60, 80)), axis=1) % 17
    )
    users = users_of(list(paths), 19_000, 17, "day")
    forecast = fitted(users).posterior(users[:3]).distribution(np.arange(1, 366))
    assert forecast.min() > 0
    assert forecast.sum(axis=2) == pytest.approx(1)
    assert forecast[:, -1] == pytest.approx(1 / 17, abs=0.05)


def test_anniversaries_follow_the_calendar():
    first = (date(2024, 1, 1) - EPOCH).days
    kinds = anniversary_kinds(Clock("day", "UTC"), first, 430, 800)
    expected = np.zeros_like(kinds)
    for start, turn in itertools.product(range(first - 800, first + 430), range(1, 28)):
        due = (months_after(EPOCH + timedelta(start), turn) - EPOCH).days
        if 0 <= due - first < 430 and due - start < 800:
            expected[due - first, due - start] = {1: 4, 12: 10, 24: 7}.get(turn, 1)
    np.testing.assert_array_equal(np.where(kinds % 3 == 1, kinds, 0), expected)


@pytest.mark.parametrize("period", ["day", "week"])
@pytest.mark.parametrize("plan", ["state", "feature", "unknown"])
def test_churn_falls_on_the_renewal_dates_of_31_january_and_29_february(plan, period):
    clock, random = Clock(period, "UTC"), np.random.default_rng(0)

    def when(day):
        return clock.period_of(clock.instant(day))

    def subscribers(starts, annual, ends, as_of):
        paths = [
            np.where(
                np.arange(when(start), when(as_of)) < when(end), 1 + (it and plan == "state"), 0
            )
            for start, it, end in zip(starts, annual, ends, strict=True)
        ]
        features = {"plan": np.where(annual, "annual", "monthly").astype(object)}
        first = [when(start) for start in starts]
        return users_of(paths, first, 3, period, **(features if plan == "feature" else {}))

    starts = [date(2021, 6, 1) + timedelta(int(it)) for it in random.integers(900, size=1200)]
    annual, as_of = random.random(1200) < 0.5, date(2024, 3, 11)
    terms = np.where(annual, 12 * random.geometric(0.4, 1200), random.geometric(0.2, 1200))
    ends = list(map(months_after, starts, terms.tolist()))
    model = fitted(subscribers(starts, annual, ends, as_of))

    starts, annual = [date(2024, 1, 31), date(2024, 2, 29)] * 2, [False, False, True, True]
    steps = when(date(2025, 3, 10)) - when(as_of)
    belief = model.posterior(subscribers(starts, annual, [date(2030, 1, 1)] * 4, as_of))
    churn = np.diff(belief.reach("s0", np.arange(steps + 1)))
    for start, yearly, own in zip(starts, annual, churn, strict=True):
        turns = [12] if yearly and plan != "unknown" else range(1, 14)
        due = np.array([when(months_after(start, turn)) - when(as_of) for turn in turns])
        # A weekly log does not say on which day of its week a spell began.
        near = np.abs(np.arange(steps) - due[:, None]).min(axis=0) <= (period == "week")
        assert own[near].sum() > 0.8 * own.sum() > 0.2


def test_the_forecast_of_saas_invoices_shows_the_annual_renewal():
    run = sojourn.summarize(example_job("saas_invoices"), as_of="2016-06-14")
    users = Snapshot.of(run.work, run.job, run.summary.window).sample(10**6, 10**6)
    active = run.manifest.states.index("active")
    belief = fitted(users).posterior(users[users.state == active])
    staying = 1 - belief.reach(f"s{1 - active}", np.arange(13))
    hazard = 1 - staying[:, 1:] / staying[:, :-1]
    due = (belief.columns()["periods_in_state"][:, None] + np.arange(12)) % 12 == 0
    assert hazard[due].mean() > 5 * hazard[~due].mean()


@pytest.mark.parametrize("launch", [False, True])
def test_spells_in_the_first_period_have_anniversaries_only_if_they_began_then(launch):
    """Annual plans, which end with a chance of 0.4 at each renewal."""
    random, opening, months = np.random.default_rng(0), 600, 40
    first = np.append(np.zeros(2000, int), random.integers(1, months, 2000))
    began = first - (first == 0) * (not launch) * random.integers(12, size=4000)
    ends = began + 12 * random.geometric(0.4, 4000)
    paths = [np.arange(start, months) < end for start, end in zip(first, ends, strict=True)]
    users = users_of(paths, opening + first, 2)
    model = load_renewal(fitted(users).to_dict())

    def hazards(start):
        chosen = users[(first == start) & (users.state == 1)]
        belief = model.posterior(chosen)
        assert (belief.columns()["periods_in_state"] == months - start).all()
        staying = 1 - belief.reach("s0", np.arange(13)).mean(axis=0)
        simulated = (belief.simulate(12, seed=0) == 1).all(axis=1).mean()
        assert abs(simulated - staying[-1]) < 4 * 0.5 / np.sqrt(len(chosen))
        return 1 - staying[1:] / staying[:-1]

    def renewals(start):
        return 0.4 * ((months + np.arange(12) - start) % 12 == 0)

    steady = np.full(12, 1 - 0.6 ** (1 / 12))
    assert hazards(0) == pytest.approx(renewals(0) if launch else steady, abs=0.04)
    assert hazards(10) == pytest.approx(renewals(10), abs=0.06)


@pytest.mark.parametrize("week_start", [0, 6])
def test_weekly_anniversaries_follow_the_first_day_of_the_week(week_start):
    clock = Clock("week", "UTC", week_start)
    kinds = anniversary_kinds(clock, 2800, 60, 6)
    for start in range(2800, 2850):
        days = [clock.names(np.array(start)).item() + timedelta(day) for day in range(7)]
        due = [clock.period_of(clock.instant(months_after(day, 1))) for day in days]
        likeliest = max(due, key=due.count)
        assert kinds[likeliest - 2800, likeliest - start] == (4 if due.count(likeliest) > 4 else 5)


OPENING = 2_800


def cancelling(hazard, users=20_000, period="week", **features):
    """Subscribers who join at an even pace, and cancel with each period's chance.

    `hazard` is (periods,) or (users, periods).
    """
    random, periods = np.random.default_rng(0), np.shape(hazard)[-1]
    first = random.integers(periods - 1, size=users)
    cancels = (random.random((users, periods)) < hazard) & (np.arange(periods) > first[:, None])
    paths = [row[start:] for row, start in zip(cancels.cumsum(axis=1) == 0, first, strict=True)]
    return users_of(paths, OPENING + first, 2, period, **features)


def hazards_ahead(model, users, steps):
    belief = model.posterior(users[users.state == 1])
    staying = 1 - belief.reach("s0", np.arange(steps + 1)).mean(axis=0)
    return 1 - staying[1:] / staying[:-1]


def test_a_new_level_of_cancellations_carries_into_the_forecast():
    users = cancelling(np.repeat([0.01, 0.02], [50, 10]))
    assert hazards_ahead(fitted(users), users, 13) == pytest.approx(0.02, rel=0.15)


@pytest.mark.parametrize("weeks_ago", [1, 2, 20])
def test_one_batch_of_cancellations_does_not_become_the_level(weeks_ago):
    hazard = np.full(60, 0.01)
    hazard[-weeks_ago] = 0.25
    users = cancelling(hazard)
    assert hazards_ahead(fitted(users), users, 13) == pytest.approx(0.01, rel=0.2)


def test_batches_that_recur_count_as_their_average():
    hazard = np.full(60, 0.005)
    hazard[[7, 19, 26, 38, 45, 55]] = 0.1
    users = cancelling(hazard)
    average = hazards_ahead(fitted(users), users, 13).mean()
    assert average == pytest.approx(hazard.mean(), rel=0.25)


def test_each_group_cancels_on_its_own_weekday():
    is_office = np.arange(20_000) % 2 == 0
    weekday = np.array([(EPOCH + timedelta(OPENING + day)).weekday() for day in range(77)])
    hazard = np.where(weekday == np.where(is_office, 0, 5)[:, None], 0.03, 0.01)
    kind = np.where(is_office, "office", "home").astype(object)
    users = cancelling(hazard[:, :70], period="day", kind=kind)
    model = load_renewal(fitted(users, split=("kind",)).to_dict())
    for group in is_office, ~is_office:
        expected = hazard[group][0, 70:]
        assert hazards_ahead(model, users[group], 7) == pytest.approx(expected, rel=0.2)


def test_a_saved_model_takes_an_events_next_date_from_the_query():
    def rises(*weeks):
        days = Clock("week", "UTC").names(OPENING + np.add.outer(weeks, [0, 1])).tolist()
        events = [{"name": "rise", "start": start, "end": end} for start, end in days]
        return CalendarOptions(events=events)

    users = cancelling(np.where(np.isin(np.arange(60), [25, 40, 52]), 0.04, 0.01))
    model = load_renewal(fitted(users, declared=rises(25, 40, 52)).to_dict())
    bound = RENEWAL.bind(model, Query((1,), 0, 0, calendar=rises(25, 40, 52, 62)))
    assert hazards_ahead(model, users, 4) == pytest.approx(0.01, rel=0.15)
    assert hazards_ahead(bound, users, 4) == pytest.approx([0.01, 0.01, 0.04, 0.01], rel=0.15)


def test_a_weighted_sample_forecasts_as_everyone_does():
    users = cancelling(np.full(40, 0.01), 40_000)
    kept = (users.state == 0) | (np.arange(len(users)) % 5 == 0)
    model = fitted(replace(users, weight=np.where(users.state == 0, 1.0, 5.0))[kept])
    assert hazards_ahead(model, users, 8) == pytest.approx(0.01, rel=0.15)
    assert model.log_likelihood == pytest.approx(fitted(users).log_likelihood, rel=0.03)


@pytest.mark.parametrize("outage", [range(52, 59), range(53, 60)], ids=["over", "going on"])
def test_an_outage_is_neither_a_lull_nor_a_rush(outage):
    logged = cancelling(np.full(60, 0.01))
    sequences = logged.sequences.with_outages(OPENING + np.array(outage))
    users = Statistics.of_sequences(sequences, 2, logged.key, {})
    model = fitted(users)
    assert hazards_ahead(model, users, 8) == pytest.approx(0.01, rel=0.15)


@pytest.mark.parametrize("term", [3, 12])
def test_ends_that_the_columns_separate_leave_moderate_coefficients(term):
    first = np.random.default_rng(0).integers(40, size=20_000)
    users = users_of([np.arange(40 - start) < term for start in first], 600 + first, 2)
    model = load_renewal(fitted(users).to_dict())
    assert max(np.abs(block).max() for block in model.sticks[1].coefficients.values()) < 20
    staying = model.posterior(users[first == 39][:1]).distribution([term - 1, term])[0, :, 1]
    assert staying == pytest.approx([1, 0], abs=0.02)
