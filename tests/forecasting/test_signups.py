import numpy as np
import pytest

from sojourn.core.time import Clock
from sojourn.models.calendar import Calendar
from sojourn.models.signups import Signups


def forecast(rate, past, period):
    """The signups expected after `past` periods, and the deviation of their logarithm."""
    clock = Clock(period, "UTC")
    first = int(clock.period_of(clock.instant("2022-01-03")))
    signups = np.random.default_rng(0).poisson(rate[:past]).astype(float)
    mean, lasting, own = Signups.of(signups, first, Calendar(clock), ()).forecast(len(rate) - past)
    return mean, np.hypot(lasting, own)


def test_a_spike_each_january_recurs():
    month = np.arange(42)
    rate = (500 + 4 * month) * np.where(month % 12 == 0, 2, 1)
    share = forecast(rate, 30, "month")[0] / rate[30:]
    # Slow growth is not carried on, which leaves the whole year about a tenth low.
    assert share.mean() == pytest.approx(1, rel=0.13)
    np.testing.assert_allclose(share, share.mean(), rtol=0.07)


def test_weekends_and_januaries_recur_in_a_daily_log():
    day = np.arange(800)
    rate = 200 * np.where(day % 7 >= 5, 0.5, 1) * np.where((day + 2) % 365 < 31, 1.8, 1)
    np.testing.assert_allclose(forecast(rate, 700, "day")[0], rate[700:], rtol=0.15)


def test_a_month_that_was_high_once_mostly_does_not_recur():
    day = np.arange(800)
    rate = 200 * np.where((day >= 363) & (day < 394), 1.8, 1)
    january = forecast(rate, 700, "day")[0][28:59]
    assert january.mean() < 200 + (360 - 200) / 3


def test_a_closed_cohort_gets_no_signups():
    assert forecast(np.array([8000] * 3 + [0] * 12), 9, "month")[0].sum() < 1


@pytest.mark.parametrize("past", [1, 2, 3])
def test_a_very_short_log_gives_its_level_and_a_wide_error(past):
    mean, deviation = forecast(np.full(8, 400), past, "week")
    np.testing.assert_allclose(mean, 400, rtol=0.15)
    # The counts' own noise is 0.05, and a long log of them is trusted far more.
    assert (deviation > 0.2).all()
    assert (deviation[:5] > 2 * forecast(np.full(65, 400), 60, "week")[1]).all()


def test_noise_does_not_become_a_season():
    mean, deviation = forecast(np.full(48, 30), 36, "month")
    np.testing.assert_allclose(mean, 30, rtol=0.25)
    # It starts within the counts' own noise, and a year ahead is less than twice that.
    assert deviation[0] < 30**-0.5
    assert (deviation < 2 * 30**-0.5).all()
