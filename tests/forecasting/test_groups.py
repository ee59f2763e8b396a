"""Each group of `[forecast].split` is forecast as itself, and the groups make up the whole."""

import numpy as np
import pytest

import sojourn

import businesses
from businesses import OFFICE_WEEK
from forecasts import by_day, by_horizon, forecast_app

AS_OF, HORIZON = 280, 84
DAYS = AS_OF + HORIZON
FUTURE = np.arange(AS_OF, DAYS)
CHANNELS = ["organic", "paid", "partner"]
PAIRS = {"organic / phone", "organic / web", "paid / phone", "partner / web"}


@pytest.fixture(scope="module")
def app():
    """Paid users leave fast, and have been most of the signups for seven weeks.

    Those on the web rest at weekends.
    """
    paid = np.where(np.arange(DAYS) < AS_OF - 49, 3, 18)
    return (
        businesses.app(30, DAYS, 7, churn=0.6, channel="organic", platform="phone")
        + businesses.app(
            31, DAYS, 2, churn=0.6, week=OFFICE_WEEK, channel="organic", platform="web"
        )
        + businesses.app(32, DAYS, paid, churn=3, channel="paid", platform="phone")
        + businesses.app(33, DAYS, 4, week=OFFICE_WEEK, channel="partner", platform="web")
    )


@pytest.fixture(scope="module")
def by_channel(app):
    return forecast_app(app, AS_OF, HORIZON, forecast={"split": "channel"})


@pytest.fixture(scope="module")
def by_pair(app):
    return forecast_app(app, AS_OF, HORIZON, forecast={"split": ["channel", "platform"]})


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_group_has_its_own_weekdays(app, by_channel, channel):
    members = app.where(f"channel == '{channel}'")
    expected = by_day(by_channel, "totals", AS_OF, channel)["expected"]
    for weekday in (1, 5):
        days = AS_OF + weekday + 7 * np.arange(4)
        assert expected[days].mean() == members.dau(days).within(0.08), f"weekday {weekday}"


TOO_HIGH = pytest.mark.xfail(reason="the smallest group's newcomers are over a third too many")


@pytest.mark.parametrize("channel", ["organic", "paid", pytest.param("partner", marks=TOO_HIGH)])
def test_a_groups_newcomers_have_its_retention(app, by_channel, channel):
    newcomers = app.where(f"channel == '{channel}' and signup >= {AS_OF}")
    new = by_day(by_channel, "totals", AS_OF, channel)["new"]
    assert new[FUTURE[-14:]].mean() == newcomers.dau(FUTURE[-14:]).within(0.1)


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_groups_signups_follow_the_recent_mix(app, by_channel, channel):
    signups = by_day(by_channel, "flows", AS_OF, channel)["signups"][FUTURE]
    assert signups.sum() == app.where(f"channel == '{channel}'").signups(FUTURE).within(0.1)


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_groups_signups_are_smooth(by_channel, channel):
    signups = by_day(by_channel, "flows", AS_OF, channel)["signups"][FUTURE].to_numpy()
    assert signups.min() > 0
    # A week apart, so that a pattern of weekdays does not count as noise.
    np.testing.assert_allclose(signups[7:], signups[:-7], rtol=0.08)


def test_a_past_campaign_does_not_set_the_mix_of_signups():
    campaign = 150 * businesses.during(DAYS, (AS_OF - 56, AS_OF - 35))
    paid = businesses.app(37, DAYS, 3 + campaign, churn=3, channel="paid")
    organic = businesses.app(38, DAYS, 9, channel="organic")
    run = forecast_app(paid + organic, AS_OF, HORIZON // 7, "week", forecast={"split": "channel"})
    for channel, members in (("paid", paid), ("organic", organic)):
        signups = by_horizon(run, "flows", channel)["signups"].loc[1:].sum()
        assert signups == members.signups(FUTURE).within(0.15), channel


def test_two_columns_give_joined_names_and_a_column_each(by_pair):
    twins = [name for name in by_pair.tables if name.endswith("_by_group")]
    assert {"totals_by_group", "flows_by_group", "active_users_by_group"} <= set(twins)
    for name in twins:
        table = by_pair.table(name).to_pandas()
        assert set(table["group"]) == PAIRS, name
        joined = table["group_channel"].astype(str) + " / " + table["group_platform"].astype(str)
        assert joined.tolist() == table["group"].tolist(), name


@pytest.mark.parametrize("platform", ["phone", "web"])
def test_groups_that_share_one_column_differ_by_the_other(app, by_pair, platform):
    members = app.where(f"channel == 'organic' and platform == '{platform}'")
    group, saturdays = f"organic / {platform}", AS_OF + 5 + 7 * np.arange(4)
    actuals = by_horizon(by_pair, "actuals", group)["users"]
    assert actuals.iloc[-28:].tolist() == members.active[:, AS_OF - 28 : AS_OF].sum(axis=0).tolist()
    expected = by_day(by_pair, "totals", AS_OF, group)["expected"]
    assert expected[saturdays].mean() == members.dau(saturdays).within(0.1)


@pytest.mark.parametrize("split", ["by_channel", "by_pair"])
def test_groups_sum_to_the_whole(request, split):
    run = request.getfixturevalue(split)
    for name, keys, columns in [
        ("totals", ["horizon", "state"], ["expected", "existing", "new"]),
        ("actuals", ["horizon", "state"], ["users"]),
        ("flows", ["horizon"], ["opening", "new", "closing", "signups"]),
        ("active_users", ["horizon"], ["dau"]),
    ]:
        whole, parts = (
            run.table(table).to_pandas().groupby(keys)[columns].sum()
            for table in (name, f"{name}_by_group")
        )
        np.testing.assert_allclose(parts, whole, rtol=1e-5, atol=1e-6, err_msg=name)


def test_a_tiny_group_is_shrunk_to_the_whole():
    main = businesses.app(34, DAYS, 12, week=OFFICE_WEEK, country="main")
    # Two users a fortnight old say next to nothing about weekends, or about retention.
    young = businesses.app(35, DAYS, 12, week=OFFICE_WEEK, country="tiny")
    young = young.where(f"signup == {AS_OF - 14}")
    tiny = young.where(f"index in {young.users.index[:2].tolist()}")
    forecast = {"split": "country", "signups": {"main": 10, "tiny": 10}}
    run = forecast_app(main + tiny, AS_OF, 56, forecast=forecast)
    # With equal plans, the newcomers of the two groups should be alike, weekends included.
    small, large = (by_horizon(run, "totals", group)["new"].loc[50:] for group in ("tiny", "main"))
    np.testing.assert_allclose(small, large, rtol=0.3)


def test_a_plan_for_one_group_leaves_the_others_forecast(app, by_channel):
    run = forecast_app(app, AS_OF, HORIZON, forecast={"split": "channel", "signups": {"paid": 40}})

    def signups(run, group=None):
        return by_horizon(run, "flows", group)["signups"].loc[1:]

    np.testing.assert_allclose(signups(run, "paid"), 40, rtol=1e-5)
    others = ("organic", "partner")
    for group in others:
        np.testing.assert_allclose(signups(run, group), signups(by_channel, group), rtol=0.02)
    unplanned = sum(signups(run, group) for group in others)
    np.testing.assert_allclose(signups(run), 40 + unplanned, rtol=1e-5)


@pytest.mark.parametrize(
    ("forecast", "named"),
    [
        ({"split": "channel", "signups": {"piad": 40}}, "piad"),
        ({"signups": {"paid": 40}}, "split"),
        ({"split": "channel", "signups": {"paid": -1}}, "signups"),
    ],
    ids=["unknown group", "no split", "negative"],
)
def test_a_wrong_plan_by_group_is_refused_by_name(forecast, named):
    small = businesses.app(36, 70, 5, channel="paid")
    with pytest.raises(sojourn.ConfigError, match=named):
        forecast_app(small, 70, 2, "week", forecast=forecast)


def test_a_plan_that_covers_a_group_twice_is_refused():
    small = businesses.app(36, 70, 5, channel="paid", platform="web")
    forecast = {"split": ["channel", "platform"], "signups": {"paid": 40, "web": 10}}
    with pytest.raises(sojourn.ConfigError, match="'paid / web' twice"):
        forecast_app(small, 70, 2, "week", forecast=forecast)


def test_a_spike_under_way_goes_on_in_the_group_that_has_it():
    spiking = np.where(np.arange(110) < 95, 5, 80)
    app = businesses.app(37, 110, 10, channel="organic")
    app += businesses.app(38, 110, spiking, channel="paid")
    run = forecast_app(app, 100, 3, forecast={"split": "channel"})
    assert by_horizon(run, "flows", "organic")["signups"][1] == pytest.approx(10, rel=0.3)
    assert by_horizon(run, "flows", "paid")["signups"][1] > 40


def test_weekly_and_monthly_users_have_intervals_that_widen_and_mostly_hold(app, by_channel):
    table = by_horizon(by_channel, "active_users")
    assert table.loc[:0, ["dau_low", "wau_low", "mau_high"]].isna().all(axis=None)
    for name, span in (("wau", 7), ("mau", 30)):
        low, high = (table.loc[1:, f"{name}_{side}"].to_numpy() for side in ("low", "high"))
        actual = np.array([app.seen(day, span).value for day in FUTURE])
        assert np.mean((low <= actual) & (actual <= high)) > 0.6
        assert 0 < high[0] - low[0] < high[-1] - low[-1] < 0.4 * actual[-1]
