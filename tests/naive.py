"""The slow, obvious way to sessionize, one user and one period at a time. An oracle for tests.

A log is a list of (user, time, label). Nothing here imports the package.
"""

from collections import Counter, defaultdict
from itertools import pairwise


def by_user(log, as_of):
    users = defaultdict(list)
    for user, time, label in log:
        if time < as_of:
            users[str(user)].append((time, label))
    return users


def standing_state(events, enter, active="active", inactive="inactive"):
    """The state that these events leave a user in, before any timeout."""
    state = None
    for instant in sorted({time for time, _ in events}):
        entered = [enter[label] for time, label in events if time == instant and label in enter]
        if entered:
            state = max(entered)
        elif state in (None, inactive):
            state = active
    return state


def period_states(events, periods, enter, timeout, timeout_from, active="active"):
    """The state at the end of each period, a (start, stop) pair, from the user's first on."""
    states = []
    for start, stop in periods:
        if past := [event for event in events if event[0] < stop]:
            state, last = standing_state(past, enter, active), max(past)[0]
            silent = last < start if timeout is None else last + timeout < stop
            states.append("inactive" if silent and state in timeout_from else state)
    return states


def discrete_statistics(states):
    counts = Counter(pairwise(states))
    return {"state": states[-1], "counts": dict(counts), "exposure": dict(Counter(states[:-1]))}


def continuous_statistics(events, end, enter, timeout, timeout_from, active="active"):
    """Look at the state at every instant at which it could change."""
    instants = {time for time, _ in events}
    instants |= {time + timeout for time in instants if timeout and time + timeout < end}
    path = []
    for instant in sorted(instants):
        past = [event for event in events if event[0] <= instant]
        state = standing_state(past, enter, active)
        silent = timeout and max(past)[0] + timeout <= instant and state in timeout_from
        path.append((instant, "inactive" if silent else state))
    counts, exposure = Counter(), Counter()
    for (start, state), (stop, following) in pairwise([*path, (end, path[-1][1])]):
        exposure[state] += stop - start
        counts[state, following] += state != following
    return {"state": path[-1][1], "counts": dict(+counts), "exposure": dict(+exposure)}
