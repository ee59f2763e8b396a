"""A made-up music service, whose users are messier than any of our models.

They differ in how often they listen, tire of it or leave without a word, listen more at weekends,
and share good and bad weeks. Keen listeners subscribe, and cancel on a monthly renewal date.
"""

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints

_START = np.datetime64("2024-01-01T00:00:00", "s")
_WEEKDAYS = np.array([0.9, 0.9, 0.9, 0.95, 1.1, 1.2, 1.05])
_COUNTRIES = np.array(["BR", "DE", "IN", "SE", "US"])
_EVENTS = np.array(["play", "subscribe", "cancel"])
_PLAY, _SUBSCRIBE, _CANCEL = range(3)


def simulate_log(users: int, days: int, seed: int) -> dict[str, Array]:
    """The columns `user_id`, `time`, `event` and `country`, in time order from 1 January 2024."""
    random = np.random.default_rng(seed)
    signup = _signup_days(users, days, random)
    country = random.choice(len(_COUNTRIES), users, p=[0.2, 0.2, 0.25, 0.05, 0.3])
    means = np.array([0.6, 1.2, 0.4, 1.8, 1.3])[country] * random.gamma(0.8, 1 / 0.8, users)
    fickleness = random.beta(1.2, 9, users)
    keenness = random.normal(-2.2, 1.2, users)
    gone, paid_since = np.zeros(users, np.bool_), np.full(users, -1)
    weeks = np.exp(random.normal(0, 0.06, days // 7 + 1))
    who, when, what = [], [], []

    def happen(event: int, chosen: Ints, day: int) -> None:
        who.append(chosen)
        when.append(86_400 * day + (86_399 * random.beta(4, 2.2, len(chosen))).astype(np.int64))
        what.append(np.full(len(chosen), event))

    for day in range(days):
        age, paid = day - signup, paid_since >= 0
        keenness += np.where(age > 0, random.normal(-0.03 / np.sqrt(5 + np.abs(age)), 0.05), 0)
        gone |= (age > 0) & (
            random.random(users) < 0.3 / (15 + np.abs(age)) * np.where(paid, 0.3, 1)
        )
        chance = _sigmoid(keenness + 0.8 * paid) * _WEEKDAYS[day % 7] * weeks[day // 7]
        listens = (age == 0) | ((age > 0) & ~gone & (random.random(users) < chance))
        listeners = np.flatnonzero(listens)
        happen(_PLAY, np.repeat(listeners, 1 + random.poisson(0.5, len(listeners))), day)

        luck = random.random(users)
        subscribes = listens & ~paid & (luck < 0.012 * means)
        renewal = paid & ((day - paid_since) % 30 == 0)
        first = np.where(day - paid_since == 30, 0.15, 0)
        cancels = renewal & (luck < fickleness + first + 0.4 * gone)
        paid_since = np.select([subscribes, cancels], [day, -1], paid_since)
        happen(_SUBSCRIBE, np.flatnonzero(subscribes), day)
        happen(_CANCEL, np.flatnonzero(cancels), day)

    user, second, event = (np.concatenate(parts) for parts in (who, when, what))
    order = np.argsort(second, kind="stable")
    return {
        "user_id": user[order] + 1,
        "time": _START + second[order],
        "event": _EVENTS[event[order]],
        "country": _COUNTRIES[country[user[order]]],
    }


def _signup_days(users: int, days: int, random: np.random.Generator) -> Ints:
    """Signups grow slowly, and jump each January."""
    day = np.arange(days)
    weight = (1 + day / 730) * np.where(day % 365.25 < 31, 1.5, 1)
    return random.choice(days, users, p=weight / weight.sum())


def _sigmoid(level: Floats) -> Floats:
    return 1 / (1 + np.exp(-level))
