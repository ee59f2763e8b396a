"""Reading and writing a network as versioned JSON."""

import math
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from sojourn.core.errors import DataError
from sojourn.core.limits import MAX_STATES, MAX_VARIABLES
from sojourn.models.ctbn.network import Network, Variable

FORMAT_VERSION = 1
MAX_PARENTS = 30
LARGEST = 1e100
"""The largest rate or time, so that their sums, products and squares are finite."""


def _in_range(number: float) -> float:
    if abs(number) > LARGEST:
        raise ValueError(f"Input should be at most {LARGEST:g} in size")
    return number


_Number = Annotated[float, Field(allow_inf_nan=False), AfterValidator(_in_range)]
NotNegative = Annotated[_Number, Field(ge=0)]
_Parsed = TypeVar("_Parsed", bound=BaseModel)


class Part(BaseModel):
    """The base of every object in a network's or a query's JSON. Names may be given as numbers."""

    # Only with a bound on length does pydantic refuse text that UTF-8 cannot hold.
    model_config = ConfigDict(coerce_numbers_to_str=True, str_min_length=0)


class _Rates(Part):
    given: tuple[str, ...] = ()
    Q: list[list[_Number]]


class _Variable(Part):
    name: str
    states: Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_STATES)]
    parents: Annotated[tuple[str, ...], Field(max_length=MAX_PARENTS)] = ()
    initial: list[NotNegative]
    rates: list[_Rates]


class _Network(Part):
    format_version: Literal[1] = 1
    variables: Annotated[list[_Variable], Field(min_length=1, max_length=MAX_VARIABLES)]


def network_to_dict(network: Network) -> dict[str, Any]:
    """The network as JSON content, which `load_network` reads back."""
    return {
        "format_version": FORMAT_VERSION,
        "variables": [
            {
                "name": variable.name,
                "states": list(variable.states),
                "parents": [network.variables[parent].name for parent in variable.parents],
                "initial": variable.initial.tolist(),
                "rates": [
                    {"given": list(given), "Q": rates.tolist()}
                    for given, rates in zip(network.given(index), variable.rates, strict=True)
                ],
            }
            for index, variable in enumerate(network.variables)
        ],
    }


def load_network(content: Any) -> Network:
    """Build a network from JSON content, or raise a `DataError` that says what is wrong."""
    variables = parse(_Network, content).variables
    names = [variable.name for variable in variables]
    _check_distinct(names, "The network's variables")
    return Network(tuple(_variable(variable, variables, names) for variable in variables))


def _variable(parsed: _Variable, all_variables: list[_Variable], names: list[str]) -> Variable:
    """Check one variable's JSON against the others', and build it."""
    name = parsed.name
    size = len(parsed.states)
    _check_distinct(parsed.states, f"The states of {name}")
    _check_distinct([name, *parsed.parents], f"{name} and its parents")
    parents = tuple(find(parent, names, f"{name} has the parent") for parent in parsed.parents)
    if len(parsed.initial) != size or not math.isclose(sum(parsed.initial), 1, abs_tol=1e-6):
        raise DataError(f"`initial` of {name} must be {size} probabilities that sum to 1.")
    shape = [len(all_variables[parent].states) for parent in parents]
    configurations = {entry.given for entry in parsed.rates}
    if not len(parsed.rates) == len(configurations) == math.prod(shape):
        raise DataError(
            f"{name} needs {math.prod(shape):,} `rates`, one for each state of its parents."
        )
    # Shapes come first, so that memory is taken only for numbers that the file holds.
    for entry in parsed.rates:
        if len(entry.given) != len(parents) or [len(row) for row in entry.Q] != [size] * size:
            raise DataError(
                f"The rates of {name} given {list(entry.given)} need a state for each parent, "
                f"and a {size} by {size} `Q`."
            )
    rates = np.zeros((*shape, size, size))
    for entry in parsed.rates:
        where = f"The rates of {name} given {list(entry.given)}"
        pairs = zip(entry.given, parents, strict=True)
        index = tuple(
            find(state, all_variables[parent].states, f"{where} name") for state, parent in pairs
        )
        moves = np.array(entry.Q) * (1 - np.eye(size))
        leaving = moves.sum(axis=1)
        if (moves < 0).any() or not np.allclose(np.diagonal(entry.Q), -leaving, 1e-4, 0):
            raise DataError(
                f"{where} must not be negative off the diagonal, and rows must sum to 0."
            )
        rates[index] = moves - np.diag(leaving)
    initial = np.array(parsed.initial) / sum(parsed.initial)
    return Variable(name, parsed.states, parents, initial, rates.reshape(-1, size, size))


def parse(kind: type[_Parsed], content: Any) -> _Parsed:
    """Validate `content` as a `kind`, and turn its first problem into a `DataError`."""
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the top level"
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "model_type":  # Pydantic's own words name a class of ours.
            reason = "Input should be an object, in braces"
        raise DataError(f"The network is not valid at {place}: {reason}. Correct it.") from None


def find(name: str, names: list[str] | tuple[str, ...], context: str) -> int:
    """The index of `name` in `names`. If it is missing, `context` begins the error's message."""
    if name not in names:
        raise DataError(f"{context} {name!r}, which is not known. Choose from {', '.join(names)}.")
    return names.index(name)


def _check_distinct(names: list[str] | tuple[str, ...], what: str) -> None:
    if len(set(names)) < len(names):
        raise DataError(f"{what} repeat a name: {', '.join(names)}. Make each different.")
