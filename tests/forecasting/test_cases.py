"""Forecasts of businesses that are easy to get wrong, against their simulated futures."""

import re
from pathlib import Path

import numpy as np
import pytest

import sojourn

import businesses
from businesses import date_of, during
from forecasts import by_day, by_horizon, forecast_app
from support import make_job

AS_OF = 280
WINDOWS = {"dau": 1, "wau": 7, "mau": 30}


def spike_notes(run):
    return [note for note in run.manifest.notes if "spike" in note.lower()]


def test_without_signups_an_app_decays_as_its_old_cohorts_did():
    as_of = 490
    app = businesses.app(1, as_of + 365, 16).where(f"signup < {as_of}")
    run = forecast_app(app, as_of, 365, forecast={"signups": 0})
    expected = by_day(run, "totals", as_of)["expected"]
    for week in (0, 13, 26, 51):
        days = as_of + 7 * week + np.arange(7)
        assert expected[days].mean() == app.dau(days).within(0.05), f"week {week}"


@pytest.fixture(scope="module")
def steady_apps():
    """Independent businesses of one kind, each with its run."""
    apps = [
        businesses.app([seed, 0], AS_OF + 56, 9, platform="phone")
        + businesses.app([seed, 1], AS_OF + 56, 5, week=businesses.OFFICE_WEEK, platform="web")
        for seed in range(6)
    ]
    return [(app, forecast_app(app, AS_OF, 56, forecast={"split": "platform"})) for app in apps]


def test_the_first_day_does_not_jump(steady_apps):
    forecast = sum(by_horizon(run, "totals")["expected"][1] for _, run in steady_apps)
    chance = np.concatenate([app.chance[:, AS_OF] for app, _ in steady_apps], dtype=float)
    # The target is an expectation, so the error is only that of inferring it from the past,
    # which is less than one day's noise.
    noise = np.sqrt(np.sum(chance * (1 - chance)))
    assert forecast == pytest.approx(chance.sum(), abs=2 * noise)


@pytest.mark.parametrize("measure", WINDOWS)
def test_active_users_have_intervals_in_the_future_only(steady_apps, measure):
    table = by_horizon(steady_apps[0][1], "active_users")
    low, high = table[f"{measure}_low"], table[f"{measure}_high"]
    assert low.loc[:0].isna().all()
    assert high.loc[:0].isna().all()
    assert (low < table[measure]).loc[1:].all()
    assert (table[measure] < high).loc[1:].all()


def coverage(steady_apps, measure, group):
    """The share of future days whose true count is in the interval."""
    covered = []
    for app, run in steady_apps:
        members = app if group is None else app.where(f"platform == '{group}'")
        future = by_day(run, "active_users", AS_OF, group).loc[AS_OF:]
        truth = [members.seen(day, WINDOWS[measure]).value for day in future.index]
        covered.append((future[f"{measure}_low"] <= truth) & (future[f"{measure}_high"] >= truth))
    return np.mean(covered)


@pytest.mark.parametrize("groups", [[None], ["phone", "web"]], ids=["whole", "groups"])
def test_intervals_of_active_users_cover_about_four_days_in_five(steady_apps, groups):
    shares = [np.mean([coverage(steady_apps, name, group) for group in groups]) for name in WINDOWS]
    # Errors persist, so a run is worth about four independent days, and two for MAU. That makes
    # the standard error 0.08 overall, and 0.12 for the worst measure.
    assert 0.6 < np.mean(shares) < 0.97
    assert min(shares) > 0.45


def test_intervals_of_a_groups_totals_cover_about_four_days_in_five(steady_apps):
    covered = []
    for app, run in steady_apps:
        for group in ("phone", "web"):
            totals = by_horizon(run, "totals", group)
            truth = app.where(f"platform == '{group}'").active[:, AS_OF:].sum(axis=0)
            covered.append((totals["low"] <= truth) & (totals["high"] >= truth))
    # Twelve series of about four independent days each: a standard error of 0.06.
    assert 0.63 < np.mean(covered) < 0.96


def test_steady_signups_have_no_spike(steady_apps):
    assert [note for _, run in steady_apps for note in spike_notes(run)] == []


def test_the_forecast_of_a_fixed_date_hardly_moves_overnight():
    target = AS_OF + 119
    campaign = 60 * during(target + 1, (AS_OF - 90, AS_OF - 69))
    app = businesses.app(2, target + 1, 12 + campaign)
    signups, mau = [], []
    for as_of in range(AS_OF, AS_OF + 4):
        run = forecast_app(app, as_of, target - as_of + 1)
        signups.append(by_horizon(run, "flows")["signups"].iloc[-7:].mean())
        mau.append(by_horizon(run, "active_users")["mau"].iloc[-1])
    # A mean of four weeks moves by sqrt(2 * 12) / 28 a night, which is 1.5% of the signups.
    assert np.abs(np.diff(np.log(signups))).max() < 0.045
    assert np.abs(np.diff(np.log(mau))).max() < 0.03
    assert mau[-1] == app.seen(target, 30).within(0.05)


@pytest.fixture(scope="module", params=[1, 3, 11], ids="{} weeks ago".format)
def flood(request):
    """An app that got 1,000 bots on one Monday, that day, and a weekly run."""
    days, day = AS_OF + 91, AS_OF - 7 * request.param
    app = businesses.app(3, days, 10) + businesses.bots(1_000, day, days)
    return app, day, forecast_app(app, AS_OF, 13, "week")


def test_a_flood_of_bots_is_named_with_its_date(flood):
    _, day, run = flood
    assert any(str(date_of(day)) in note for note in spike_notes(run))


def test_a_flood_of_bots_stays_out_of_future_signups(flood):
    app, _, run = flood
    signups = by_horizon(run, "flows")["signups"].loc[1:].sum()
    assert signups == app.signups(range(AS_OF, AS_OF + 91)).within(0.08)


def test_bots_are_judged_by_what_they_did(flood):
    app, day, run = flood
    expected = by_horizon(run, "totals")["expected"][13]
    truth = app.seen(AS_OF + 90, 7)
    if day < AS_OF - 7:
        assert expected == truth.within(0.08)
    else:
        # They have had no week in which to be silent, so they may pass for ordinary newcomers.
        cohort = app.where(f"signup < {day}")
        week_13 = cohort.users["signup"].to_numpy()[:, None] + np.arange(91, 98)
        retention = np.take_along_axis(cohort.active, week_13, axis=1).any(axis=1).mean()
        assert truth.value - 3 * truth.noise < expected
        assert expected < 1.08 * (truth.value + 1_000 * retention) + 3 * truth.noise


def test_a_campaign_that_just_ended_is_no_trend():
    days, start = AS_OF + 91, AS_OF - 17
    extra = 70 * during(days, (start, start + 14))
    app = businesses.app(4, days, 10) + businesses.app(5, days, extra, churn=3)
    run = forecast_app(app, AS_OF, 91)
    assert any(str(date_of(start)) in note for note in spike_notes(run))
    signups = by_horizon(run, "flows")["signups"].loc[1:].sum()
    assert signups == app.signups(range(AS_OF, days)).within(0.1)
    assert by_horizon(run, "active_users")["mau"][91] == app.seen(days - 1, 30).within(0.1)


def test_steady_growth_is_not_taken_for_a_spike():
    days = AS_OF + 56
    app = businesses.app(6, days, 12 * 1.02 ** (np.arange(days) / 7))
    run = forecast_app(app, AS_OF, 8, "week")
    assert spike_notes(run) == []
    signups = by_horizon(run, "flows")["signups"]
    assert signups.loc[1:].sum() == app.signups(range(AS_OF, days)).within(0.06)
    assert signups[8] > signups[1]


@pytest.mark.parametrize(
    ("period", "length", "gaps"), [("day", 1, [7]), ("week", 7, [21, 35])], ids=["weekday", "gap"]
)
def test_regulars_are_expected_when_they_are_due(period, length, gaps):
    app = businesses.regulars(7, 1_200, AS_OF + 7 * length, gaps)
    run = forecast_app(app, AS_OF, 7, period, forecast={"user_horizons": list(range(1, 8))})
    users = run.table("users").to_pandas().astype({"user_id": int})
    probability = users.pivot(index="user_id", columns="horizon", values="p_active").to_numpy()
    came = app.active[:, AS_OF:].reshape(-1, 7, length).any(axis=2)
    # Knowing who is due gives nearly 1 and 0. Knowing only how often they come gives under 0.3.
    assert probability[came].mean() > 0.6
    assert probability[~came].mean() < 0.12


@pytest.fixture(scope="module")
def shop_runs():
    """One large shop under two namings of its users: each run, and its wholesalers' rows."""
    log = businesses.shop_with_wholesalers(8, 100_000, weeks=26)
    job = make_job("week", 1, input={"amount": "amount"}, forecast={"lifetime": 1})
    runs = []
    for offset in (0, 7_000_000):
        run = sojourn.run(job, log.assign(user=log["user"] + offset), as_of=str(date_of(182)))
        users = run.table("users").to_pandas().set_index("user_id")
        runs.append((run, users.loc[[str(offset + account) for account in range(3)]]))
    return runs


def test_a_few_big_accounts_are_not_lost_in_a_large_log(shop_runs):
    for _, wholesalers in shop_runs:
        assert wholesalers["p_active"].min() > 0.85
        np.testing.assert_allclose(wholesalers["revenue"], 10_000, rtol=0.2)


def test_renaming_users_changes_no_forecast_materially(shop_runs):
    (run, wholesalers), (renamed_run, renamed) = shop_runs
    np.testing.assert_allclose(renamed["p_active"], wholesalers["p_active"], atol=0.05)
    for table, column in (("totals", "expected"), ("revenue", "revenue")):
        before, after = (by_horizon(each, table)[column][1] for each in (run, renamed_run))
        assert after == pytest.approx(before, rel=0.03)


def forecast_subscribers(business, as_of, horizon):
    job = make_job("month", horizon, input={"end": "end"}, forecast={"signups": 0})
    return sojourn.run(job, business.log(as_of), as_of=as_of)


@pytest.mark.parametrize("contract", [12, 1_200], ids=["a year", "for life"])
def test_upgrades_to_a_long_plan_are_forecast(contract):
    business = businesses.subscriptions(9, 5_000, 30, upgrade_to=contract)
    run = forecast_subscribers(business, "2025-07-01", 6)
    expected = by_horizon(run, "totals")["expected"]
    assert expected[6] == business.subscribed("2026-01-01").within(0.03)


@pytest.fixture(scope="module")
def unrenewed():
    """Annual plans of which none has come up for renewal, and a run that looks a year ahead."""
    business = businesses.subscriptions(10, 2_000, 11, term=12, churn=0.3)
    return business, forecast_subscribers(business, "2023-12-01", 12)


def test_renewals_that_nobody_has_seen_get_a_wide_interval(unrenewed):
    business, run = unrenewed
    last = by_horizon(run, "totals").loc[12]
    truth = business.subscribed("2024-12-01")
    assert last["high"] - last["low"] > 0.2 * run.manifest.users
    assert last["low"] - 3 * truth.noise < truth.value < last["high"]


def test_renewals_that_nobody_has_seen_earn_no_tick_for_accuracy(unrenewed):
    page = Path(unrenewed[1].folder, "report.html").read_text()
    ticks = re.findall(r'<li class="good">([^<]*)', page)
    about_accuracy = re.compile("tried|off by|baseline|backtest|accura|interval", re.IGNORECASE)
    assert [tick for tick in ticks if about_accuracy.search(tick)] == []
    assert re.search('<li class="(caution|bad)">', page)
