"""A made-up music service, whose users are messier than any of our models.

They differ in how often they listen, tire of it or leave without a word, listen more at weekends,
and share good and bad weeks. Keen listeners subscribe, and cancel on a monthly renewal date.
"""

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints

_START = np.datetime64("2024-01-01T00:00:00", "s")
_DAY_SECONDS = 86_400
_BILLING_DAYS = 30
_WEEKDAYS = np.array([0.9, 0.9, 0.9, 0.95, 1.1, 1.2, 1.05])
"""What multiplies the chance of listening on each day of the week, from Monday."""
_COUNTRIES = np.array(["BR", "DE", "IN", "SE", "US"])
_EVENTS = np.array(["play", "subscribe", "cancel"])
_PLAY, _SUBSCRIBE, _CANCEL = range(3)


def simulate_log(users: int, days: int, seed: int) -> dict[str, Array]:
    """Simulate the log of `users` users who sign up over `days` days from 1 January 2024.

    The columns are `user_id`, `time`, `event` and `country`, and rows are in time order.
    """
    random = np.random.default_rng(seed)
    signup = _signup_days(users, days, random)
    country = random.choice(len(_COUNTRIES), users, p=[0.2, 0.2, 0.25, 0.05, 0.3])
    # Each user's readiness to pay, chance of cancelling at a renewal, and log odds of listening.
    readiness = np.array([0.6, 1.2, 0.4, 1.8, 1.3])[country] * random.gamma(0.8, 1 / 0.8, users)
    cancel_chance = random.beta(1.2, 9, users)
    listen_log_odds = random.normal(-2.2, 1.2, users)
    gone = np.zeros(users, np.bool_)
    paid_since = np.full(users, -1)
    week_effect = np.exp(random.normal(0, 0.06, days // 7 + 1))
    user_parts = []
    second_parts = []
    event_parts = []

    def record(event: int, chosen: Ints, day: int) -> None:
        user_parts.append(chosen)
        second_parts.append(
            _DAY_SECONDS * day
            + ((_DAY_SECONDS - 1) * random.beta(4, 2.2, len(chosen))).astype(np.int64)
        )
        event_parts.append(np.full(len(chosen), event))

    for day in range(days):
        age = day - signup
        paid = paid_since >= 0
        listen_log_odds += np.where(
            age > 0, random.normal(-0.03 / np.sqrt(5 + np.abs(age)), 0.05), 0
        )
        gone |= (age > 0) & (
            random.random(users) < 0.3 / (15 + np.abs(age)) * np.where(paid, 0.3, 1)
        )
        chance = _sigmoid(listen_log_odds + 0.8 * paid) * _WEEKDAYS[day % 7] * week_effect[day // 7]
        listens = (age == 0) | ((age > 0) & ~gone & (random.random(users) < chance))
        listeners = np.flatnonzero(listens)
        record(_PLAY, np.repeat(listeners, 1 + random.poisson(0.5, len(listeners))), day)

        draw = random.random(users)
        subscribes = listens & ~paid & (draw < 0.012 * readiness)
        renewal = paid & ((day - paid_since) % _BILLING_DAYS == 0)
        first_renewal_extra = np.where(day - paid_since == _BILLING_DAYS, 0.15, 0)
        cancels = renewal & (draw < cancel_chance + first_renewal_extra + 0.4 * gone)
        paid_since = np.select([subscribes, cancels], [day, -1], paid_since)
        record(_SUBSCRIBE, np.flatnonzero(subscribes), day)
        record(_CANCEL, np.flatnonzero(cancels), day)

    user, second, event = (
        np.concatenate(parts) for parts in (user_parts, second_parts, event_parts)
    )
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


def _sigmoid(log_odds: Floats) -> Floats:
    return 1 / (1 + np.exp(-log_odds))
