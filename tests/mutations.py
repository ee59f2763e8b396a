"""JSON files as a careless edit or a faulty export leaves them."""

import copy
import json
import math
from functools import reduce
from operator import getitem

from hypothesis import strategies as st

NUMBERS = [0, -1, 1, 2, 0.5, 99, -99, 1e9, 1e-9, 1e30, 1e-30, 1e300, -1e300, 1e-300, 5e-324]
NUMBERS += [1.7e308, 10**30, 10**400, math.nan, math.inf, -math.inf]
OTHERS = [None, True, "", "x", "\ud800", [], {}, [[]], [0], {"x": 1}]
OTHERS += [reduce(lambda inner, _: [inner], range(300), [])]


def places(content, place=()):
    """Every value's keys, but only the ends of a list, so that long ones do not crowd the rest."""
    if isinstance(content, dict | list):
        keys = content if isinstance(content, dict) else sorted({0, len(content) - 1})
        for key in keys if content else ():
            yield (*place, key)
            yield from places(content[key], (*place, key))


def scaled(value, factor):
    """A matrix of rates stays one, and so gets past the check of its rows."""
    if isinstance(value, list):
        return [scaled(it, factor) for it in value]
    if isinstance(value, dict):
        return {key: scaled(it, factor) if key == "Q" else it for key, it in value.items()}
    return value * factor if isinstance(value, int | float) and abs(value) < 1e308 else value


def changes(parent, key):
    """What may stand in the place of a value."""
    value = parent[key]
    siblings = list(parent.values() if isinstance(parent, dict) else parent)
    if isinstance(value, list):
        factors = [0, 1e-320, 1e-300, 1e-30, 1e12, 1e30, 1e300]
        resized = [value[1:], value + value[:1], value[::-1]]
        return [*OTHERS, 1, *resized, *(scaled(value, it) for it in factors)]
    return [*OTHERS, *siblings[:2], *(NUMBERS if isinstance(value, int | float) else [1])]


@st.composite
def mutated(draw, content):
    """The bytes of a file with a few values changed or removed, or with its text damaged."""
    content, random = copy.deepcopy(content), draw(st.randoms(use_true_random=True))
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        *path, key = random.choice([it for it in places(content) if len(it) < 9])
        parent = reduce(getitem, path, content)
        if random.random() < 0.1:
            del parent[key]
        else:
            parent[key] = json.loads(json.dumps(random.choice(changes(parent, key))))
    text = json.dumps(content).encode()
    damaged = [text[: random.randrange(len(text))], random.randbytes(20), b"", b"null", b"[]"]
    return random.choice(damaged) if random.random() < 0.05 else text
