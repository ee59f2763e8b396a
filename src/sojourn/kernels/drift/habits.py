"""What each user's past says beyond their level: how they use the product, and when.

Each kernel takes users' `days`, an entry a period, of which a user has `length` from `offset` on.
"""

import math

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.jit import inline_kernel, kernel

(
    ACTIVE_PERIODS,
    SILENCE,
    STREAK,
    FIRST_EVENTS,
    LAST_EVENTS,
    MEAN_EVENTS,
    MEAN_DAYS,
    GAPS,
    MEAN_GAP,
    GAP_SQUARES,
    RECENT,
) = range(11)
"""The rows of `summarize_pasts`. From RECENT on there is one for each memory."""

# Each active period counts this much of the next one, in means over them.
_OLDER = 0.85
# Two sizes of prior, in periods, that a user's share of a phase is drawn to everyone's by.
PHASE_PRIORS = (0.25, 2.5)
# Before a user's gaps are seen, they are taken to vary by this share of their mean.
_USUAL_VARIATION, _PRIOR_GAPS = 0.6, 0.5
_LARGEST_CHANGE, _MOST_OF_PRESENT = 8.0, 0.995


@kernel
def summarize_pasts(days: Ints, events: Ints, offset: Ints, length: Ints, fading: Floats) -> Floats:
    """(rows, users) figures of each user's past, in the rows named above.

    `fading` is (periods ago, memories): the weight of an active period in each recent count.
    """
    out = np.zeros((RECENT + fading.shape[1], len(offset)), np.float32)
    for user in range(len(offset)):
        count = streak = weight = mean_events = mean_days = gaps = gap_sum = gap_squares = 0.0
        last = -1
        for step in range(length[user]):
            entry = np.uint64(offset[user] + step)
            if not days[entry]:
                continue
            gap = step - last
            if count:
                gaps, gap_sum = _OLDER * gaps + 1, _OLDER * gap_sum + gap
                gap_squares = _OLDER * gap_squares + gap * gap
            count, streak, last = count + 1, streak + 1 if gap == 1 else 1.0, step
            weight, mean_days = _OLDER * weight + 1, _OLDER * mean_days + days[entry]
            mean_events = _OLDER * mean_events + math.sqrt(events[entry] / days[entry])
            for memory in range(fading.shape[1]):
                out[RECENT + memory, user] += fading[np.uint64(length[user] - 1 - step), memory]
        silence = length[user] - 1 - last
        out[ACTIVE_PERIODS, user], out[SILENCE, user] = count, silence
        out[STREAK, user] = 0 if silence else streak
        out[FIRST_EVENTS, user] = events[offset[user]]
        if count:
            out[LAST_EVENTS, user] = events[offset[user] + last]
            out[MEAN_EVENTS, user] = (mean_events / weight) ** 2
            out[MEAN_DAYS, user] = mean_days / weight
        if gaps:
            out[GAPS, user], out[MEAN_GAP, user] = gaps, gap_sum / gaps
            out[GAP_SQUARES, user] = max(gap_squares - gap_sum**2 / gaps, 0)
    return out


@inline_kernel
def _expected_hits(seen: Floats, odds: Floats, hits: float, periods: float, out: Floats) -> None:
    """Share a user's hits among the phases as they would fall under everyone's pattern."""
    own_odds = (hits + 1e-3) / (periods - hits + 1e-3)
    for _ in range(3):
        total = 0.0
        for phase in range(len(seen)):
            out[phase] = seen[phase] * own_odds * odds[phase] / (1 + own_odds * odds[phase])
            total += out[phase]
        own_odds *= (
            (hits + 1e-3) / (total + 1e-3) * (periods - total + 1e-3) / (periods - hits + 1e-3)
        )


@kernel
def phase_odds(
    days: Ints,
    offset: Ints,
    length: Ints,
    first: Ints,
    phase_of: Ints,
    odds: Floats,
    fading: Floats,
    blur: float,
    out: Floats,
) -> None:
    """Fill `out`, (priors, users, steps), with each user's own odds ratio in each step's phase.

    A phase is a place in a cycle, such as a weekday. `phase_of` gives that of each period, counted
    as `first` is, and `odds` are everyone's in each phase. `fading` is the weight of an entry by
    how many periods ago it is; earlier ones do not count. Each phase borrows `blur` from each
    neighbour.
    """
    phases = len(odds)
    seen, hits, expected = np.empty(phases), np.empty(phases), np.empty(phases)
    for user in range(len(offset)):
        seen[:], hits[:] = 0, 0
        for ago in range(min(length[user], len(fading))):
            step = length[user] - 1 - ago
            phase = np.uint64(phase_of[np.uint64(first[user] + step)])
            seen[phase] += fading[ago]
            hits[phase] += fading[ago] * (days[np.uint64(offset[user] + step)] > 0)
        all_hits = hits.sum()
        if not all_hits:
            out[:, user] = 1
            continue
        _expected_hits(seen, odds, all_hits, seen.sum(), expected)
        for step in range(out.shape[2]):
            at = phase_of[first[user] + length[user] + step]
            after = at + 1 if at + 1 < phases else 0
            periods = seen[at] + blur * (seen[at - 1] + seen[after])
            active = hits[at] + blur * (hits[at - 1] + hits[after])
            due = expected[at] + blur * (expected[at - 1] + expected[after])
            for index, prior in enumerate(PHASE_PRIORS):
                above = (active + prior) * (periods - due + prior)
                out[index, user, step] = above / ((due + prior) * (periods - active + prior))


@kernel
def rhythm_odds(pasts: Floats, out: Floats) -> None:
    """Fill `out`, (users, steps), with how much likelier each step is for being in a user's rhythm.

    It is the density of a renewal process with normal gaps like theirs, over its long-run mean.
    """
    for user in range(len(out)):
        gaps, mean, silence = pasts[GAPS, user], pasts[MEAN_GAP, user], pasts[SILENCE, user]
        out[user] = 1
        if mean < 1.5:
            continue
        prior = _PRIOR_GAPS * (_USUAL_VARIATION * mean) ** 2
        variance = (pasts[GAP_SQUARES, user] + prior) / (gaps - 1 + _PRIOR_GAPS)
        if variance > mean**2 or silence > mean + 2 * math.sqrt(variance):
            continue
        for step in range(out.shape[1]):
            waited, density = silence + 1 + step, 0.0
            nearest = max(int(waited / mean), 1)
            if nearest > 1 and nearest * variance * (1 + nearest / gaps) > (0.6 * mean) ** 2:
                break
            for turn in range(nearest, nearest + 2):
                spread = turn * variance * (1 + turn / gaps) + 0.1
                density += math.exp(-((waited - turn * mean) ** 2) / (2 * spread)) / math.sqrt(
                    spread
                )
            out[user, step] = 0.05 + 0.95 * density * mean / math.sqrt(2 * math.pi)


@inline_kernel
def height(log_odds: float) -> float:
    """How busy a user is, from about -1 to 1."""
    return min(max(log_odds + 2, -3), 3) / 2


@kernel
def sum_habits(
    log_odds: Floats,
    by_user: Floats,
    by_step: Floats,
    knots: Floats,
    curve: Floats,
    coefficients: Floats,
    timing: Floats,
) -> Floats:
    """(users, steps): what habits add to the `log_odds` of activity.

    The rows of `by_user` are the sums of each user's traits: alone, to be faded, and to be
    multiplied by the height. Those of `by_step` are the fading, the share of all but timing that
    remains, and an offset. `curve` has values at the `knots`: alone, and to be faded.
    """
    change = np.empty_like(log_odds)
    for user in range(len(log_odds)):
        for step in range(log_odds.shape[1]):
            value = min(max(log_odds[user, step], knots[0]), knots[-1])
            knot = np.uint64(0)
            for inner in range(1, len(knots) - 1):
                knot += np.uint64(value > knots[inner])
            after, fade = knot + np.uint64(1), by_step[0, step]
            share = (value - knots[knot]) / (knots[after] - knots[knot])
            total = by_user[0, user] + fade * by_user[1, user] + height(value) * by_user[2, user]
            total += (1 - share) * (curve[0, knot] + fade * curve[1, knot])
            total += share * (curve[0, after] + fade * curve[1, after])
            total = (total + by_step[2, step]) * by_step[1, step]
            for term in range(len(coefficients)):
                total += coefficients[term] * timing[term, user, step]
            change[user, step] = min(max(total, -_LARGEST_CHANGE), _LARGEST_CHANGE)
    return change


@kernel
def multiply_odds(chances: Floats, factors: Floats, present: Floats) -> Floats:
    """The chances with their odds multiplied, but not raised to those of being `present` at all."""
    out = np.empty_like(chances)
    for user in range(len(chances)):
        for step in range(chances.shape[1]):
            chance = chances[user, step]
            raised = chance * factors[user, step]
            most = max(chance, _MOST_OF_PRESENT * present[user, step])
            out[user, step] = min(raised / (raised + 1 - chance), most)
    return out
