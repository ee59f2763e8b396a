"""Simulated businesses whose future is known. Nothing here imports the package.

Days are numbered from `START`, a Monday. A simulation runs past the `as_of` of its test, which
gives the forecast the earlier part and compares it with the rest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

START = pd.Timestamp("2023-01-02")
LEISURE_WEEK = (0, 0, 0, 0, 0.1, 0.5, 0.4)
OFFICE_WEEK = (0.4, 0.4, 0.4, 0.4, 0.2, -2.2, -2.2)


def day_of(date):
    return (pd.Timestamp(date) - START).days


def date_of(day):
    return (START + pd.Timedelta(days=day)).date()


def timestamps(days):
    return START + pd.to_timedelta(days, unit="D")


class Truth(NamedTuple):
    """A simulated total and its standard error."""

    value: float
    noise: float

    @classmethod
    def of(cls, by_user):
        """Users arrive as a Poisson process, so their sum's variance is the sum of squares."""
        by_user = np.asarray(by_user, float)
        return cls(by_user.sum(), np.sqrt(by_user @ by_user))

    def within(self, allowance):
        """Equal to any number within three standard errors, plus this share for the model."""
        return pytest.approx(self.value, abs=3 * self.noise + allowance * self.value)


@dataclass(frozen=True)
class App:
    """Who was active on which day."""

    users: pd.DataFrame
    """A row per user: the `signup` day, and any labels."""
    active: np.ndarray
    """(users, days)"""
    chance: np.ndarray
    """(users, days): the probability of being active, given all that is hidden in the past."""

    def __add__(self, other):
        return App(
            pd.concat([self.users, other.users], ignore_index=True),
            np.vstack([self.active, other.active]),
            np.vstack([self.chance, other.chance]),
        )

    def where(self, condition):
        """The users who meet a pandas query."""
        chosen = self.users.eval(condition).to_numpy()
        return App(self.users[chosen], self.active[chosen], self.chance[chosen])

    def log(self, before):
        """One event at noon of each active day, with the user's row number and labels."""
        user, day = np.nonzero(self.active[:, :before])
        labels = self.users.drop(columns="signup").iloc[user].reset_index(drop=True)
        return labels.assign(user=user, time=timestamps(day + 0.5))

    def dau(self, days):
        """The mean number of daily active users over one day or several."""
        return Truth.of(self.active[:, np.atleast_1d(days)].mean(axis=1))

    def seen(self, last_day, span):
        """The users who were active on any of the `span` days that end with `last_day`."""
        return Truth.of(self.active[:, last_day - span + 1 : last_day + 1].any(axis=1))

    def signups(self, days):
        return Truth.of(self.users["signup"].isin(days))


def app(seed, days, signups, *, churn=1.0, week=LEISURE_WEEK, lift=0.0, **labels):
    """An app that loses many users early and the rest slowly, and wins a few of them back.

    Args:
        signups: The expected number a day, or one for each day.
        churn: Multiplies the hazard of lapsing.
        week: Added to the log odds of activity, from Monday to Sunday.
        lift: Added to them as well; one number, or one for each day.
        labels: Columns that have one value for all of these users.
    """
    random = np.random.default_rng(seed)
    signup = np.repeat(np.arange(days), random.poisson(signups, days))
    appetite = random.normal(0.1, 1, len(signup))
    frailty = churn * random.lognormal(-0.3 * appetite, 0.4)
    calendar = np.resize(week, days) + lift

    active = np.zeros((len(signup), days), bool, order="F")
    chance = np.zeros(active.shape, np.float32, order="F")
    interested, yesterday = np.zeros((2, len(signup)), bool)
    for day in range(days):
        age = np.maximum(day - signup, 1)
        stays = np.exp(-frailty * (0.25 * age**-1.3 + 0.003))
        returns = (signup < day) * 0.004 / np.sqrt(age)
        p_interested = np.where(interested, stays, returns)
        p_visit = expit(appetite + 0.6 * yesterday + calendar[day])
        joins = signup == day
        interested = joins | (random.random(len(signup)) < p_interested)
        yesterday = joins | (interested & (random.random(len(signup)) < p_visit))
        active[:, day] = yesterday
        chance[:, day] = np.where(joins, 1, p_interested * p_visit)
    return App(pd.DataFrame({"signup": signup, **labels}), active, chance)


def bots(count, day, days):
    """Ids that appear on one day and never again."""
    active = np.zeros((count, days), bool)
    active[:, day] = True
    return App(pd.DataFrame({"signup": np.full(count, day)}), active, active.astype(np.float32))


def regulars(seed, users, days, gaps):
    """Users who each come at one of these `gaps`, in days, from their signup until they leave."""
    random = np.random.default_rng(seed)
    signup, gap = random.integers(0, days // 2, users), random.choice(gaps, users)
    age = np.arange(days) - signup[:, None]
    due = (age >= 0) & (age % gap[:, None] == 0)
    active = due & (age <= random.exponential(1_000, (users, 1)))
    return App(pd.DataFrame({"signup": signup}), active, active.astype(np.float32))


def during(days, *stretches):
    """For each day, whether it is in one of the (start, exclusive end) stretches."""
    day = np.arange(days)
    return np.any([(start <= day) & (day < end) for start, end in stretches], axis=0)


def shop_with_wholesalers(seed, shoppers, weeks):
    """Orders of casual shoppers, and of users 0, 1 and 2, who pay 10,000 every week."""
    random = np.random.default_rng(seed)
    first_day = random.integers(0, 7 * weeks, shoppers)
    repeater = np.repeat(np.arange(shoppers), random.negative_binomial(0.6, 0.55, shoppers))
    shopper = np.append(np.arange(shoppers), repeater)
    day = np.append(first_day, first_day[repeater] + random.geometric(1 / 50, len(repeater)))
    amount = random.gamma(4, 6, len(day))
    retail = pd.DataFrame({"user": shopper + 3, "time": timestamps(day), "amount": amount})
    account, week = np.divmod(np.arange(3 * weeks), weeks)
    wholesale = pd.DataFrame({"user": account, "time": timestamps(7 * week + 1), "amount": 1e4})
    return pd.concat([wholesale, retail[day < 7 * weeks]], ignore_index=True)


@dataclass(frozen=True)
class Subscriptions:
    """Spells with their true ends, even those that nobody knows yet."""

    spells: pd.DataFrame

    def log(self, as_of):
        """The table as an export on that date would have it."""
        as_of = pd.Timestamp(as_of)
        begun = self.spells[self.spells["time"] < as_of]
        return begun.assign(end=begun["end"].mask(begun["end"] >= as_of))

    def subscribed(self, date):
        """How many users have a spell that runs into this date."""
        date = pd.Timestamp(date)
        running = (self.spells["time"] < date) & (date <= self.spells["end"])
        return Truth.of(running.groupby(self.spells["user"]).any())

    def cancellations(self, days):
        return Truth.of(self.spells["end"].isin(timestamps(days)))


def _in_month(month, day):
    """Months count from January 2023, and days from 0."""
    return (np.datetime64("2023-01") + month).astype("datetime64[s]") + day.astype("timedelta64[D]")


def subscriptions(seed, users, months, *, term=1, churn=0.06, upgrade_to=None):
    """Plans of `term` months, sold for `months` from January 2023, that end at a renewal.

    With `upgrade_to`, some users move to a contract of that many months, which is not renewed.
    """
    random = np.random.default_rng(seed)
    month, day = random.integers(0, months, users), random.integers(0, 27, users)
    start = _in_month(month, day)
    end = _in_month(month + term * random.geometric(churn, users), day)
    spells = pd.DataFrame({"user": np.arange(users), "time": start, "end": end})
    if upgrade_to is None:
        return Subscriptions(spells)

    month, day = month + random.integers(2, 13, users), random.integers(0, 27, users)
    contracts = spells.assign(time=_in_month(month, day), end=_in_month(month + upgrade_to, day))
    upgrades = (contracts["time"] < end) & (random.random(users) < 0.45)
    spells["end"] = spells["end"].mask(upgrades, contracts["time"])
    return Subscriptions(pd.concat([spells, contracts[upgrades]], ignore_index=True))


def weekly_subscriptions(seed, users, sold_for, hazard):
    """Spells that start on Mondays and end on Wednesdays, at a `hazard` for each calendar week."""
    random = np.random.default_rng(seed)
    first, weeks = random.integers(0, sold_for, users), len(hazard)
    cancels = (random.random((users, weeks)) < hazard) & (np.arange(weeks) > first[:, None])
    last = np.where(cancels.any(axis=1), cancels.argmax(axis=1), weeks)
    start, end = timestamps(7 * first), timestamps(7 * last + 2)
    return Subscriptions(pd.DataFrame({"user": np.arange(users), "time": start, "end": end}))
