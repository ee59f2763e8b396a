import numpy as np
import pytest

from sojourn.core.time import Clock
from sojourn.forecasting.signups import forecast_signups


def forecast(rate, past, period):
    clock = Clock(period, "UTC")
    periods = clock.period_of(clock.instant("2022-01-03")) + np.arange(len(rate))
    signups = np.random.default_rng(0).poisson(rate[:past]).astype(float)
    return forecast_signups(signups, periods, clock)


def test_a_spike_each_january_recurs():
    month = np.arange(42)
    rate = (500 + 4 * month) * np.where(month % 12 == 0, 2, 1)
    np.testing.assert_allclose(forecast(rate, 30, "month")[0], rate[30:], rtol=0.13)


def test_weekends_and_januaries_recur_in_a_daily_log():
    day = np.arange(800)
    rate = 200 * np.where(day % 7 >= 5, 0.5, 1) * np.where((day + 2) % 365 < 31, 1.8, 1)
    np.testing.assert_allclose(forecast(rate, 700, "day")[0], rate[700:], rtol=0.15)


def test_a_closed_cohort_gets_no_signups():
    assert forecast(np.array([8000] * 3 + [0] * 12), 9, "month")[0].sum() < 1


@pytest.mark.parametrize("past", [1, 2, 3])
def test_a_very_short_log_gives_its_level_and_a_wide_error(past):
    mean, deviation = forecast(np.full(8, 400), past, "week")
    np.testing.assert_allclose(mean, 400, rtol=0.15)
    assert (deviation > 0.3).all()


def test_noise_does_not_become_a_season():
    mean, deviation = forecast(np.full(48, 30), 36, "month")
    np.testing.assert_allclose(mean, 30, rtol=0.25)
    assert (deviation < 0.3).all()
