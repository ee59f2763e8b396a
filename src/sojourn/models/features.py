"""From users' features to the columns of a regression. All zeros is the average user."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field, FiniteFloat, model_validator

from sojourn.core.arrays import Array, Floats
from sojourn.core.errors import DataError
from sojourn.core.statistics import Statistics

# Fewer users than this say little about an effect, and saving their value could identify them.
MIN_USERS = 10
MAX_CATEGORIES = 20

# An even split then has a deviation of 1, as numbers do, so that one penalty suits both.
_INDICATOR = 2.0
# In a range that was learned, this would take a million million users.
_MOST_DEVIATIONS = 1e6
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_NOT_A_NUMBER = r"(?i)^(|na|n/a|null|none|[+-]?(nan|inf|infinity))$"

_Share = Annotated[float, Field(ge=0, le=1)]


class Contrast(NamedTuple):
    """How to read a column's coefficient."""

    feature: str
    change: str
    step: float
    """What that change adds to the column."""

    def effect(self, ratio: float, error: float) -> dict[str, str | float]:
        """Its record in model.json."""
        return {
            "feature": self.feature,
            "change": self.change,
            "ratio": ratio,
            "ratio_error": error,
        }


class Numeric(BaseModel, frozen=True):
    """Clipped and standardised. A missing value is the mean, and may have a column to say so."""

    name: str
    low: FiniteFloat
    high: FiniteFloat
    mean: FiniteFloat
    deviation: Annotated[FiniteFloat, Field(ge=0)]
    """Zero if the values do not vary, and then they have no column."""
    missing: _Share
    """The share of users with no value, or zero if that has no column."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """So that its column is bounded."""
        spread_out = self.high - self.low <= _MOST_DEVIATIONS * self.deviation
        if self.deviation and not (self.low <= self.mean <= self.high and spread_out):
            raise ValueError("its mean and deviation do not fit its range")
        return self

    @classmethod
    def learn(cls, name: str, numbers: Floats) -> Self:
        known = np.sort(numbers[np.isfinite(numbers)])
        absent = len(numbers) - len(known)
        missing = absent / len(numbers) if min(absent, len(known)) >= MIN_USERS else 0
        for rank in max(len(known) // 100, MIN_USERS), MIN_USERS:
            if len(known) >= 2 * rank and (span := known[-rank] - known[rank - 1]) > 0:
                low, high = known[rank - 1] - span, known[-rank] + span
                unit = (known.clip(low, high) - low) / span
                mean, deviation = low + span * unit.mean(), span * unit.std()
                break
        else:
            low = high = mean = deviation = 0
        return cls(name=name, low=low, high=high, mean=mean, deviation=deviation, missing=missing)

    @property
    def contrasts(self) -> list[Contrast]:
        slope = Contrast(self.name, f"+{self.deviation:.4g}", 1)
        missing = Contrast(self.name, "missing", _INDICATOR)
        return [slope] * bool(self.deviation) + [missing] * bool(self.missing)

    def encode(self, values: Array, out: Floats) -> None:
        numbers, _ = _numbers(values)
        absent = ~np.isfinite(numbers)
        if self.deviation:
            out[0] = (numbers.clip(self.low, self.high) - self.mean) / self.deviation
            out[0, absent] = 0
        if self.missing:
            out[-1] = _INDICATOR * (absent - self.missing)


class Categorical(BaseModel, frozen=True):
    """A column for each category but the commonest. Missing is a category, and "" stands for it."""

    name: str
    shares: dict[str, _Share]
    """Commonest first."""
    other: _Share
    """The share of all the rest, or zero if they have no column and count as the average user."""

    @classmethod
    def learn(cls, name: str, values: Array) -> Self:
        table = pa.Table.from_struct_array(_text(values).fill_null("").value_counts())
        top = table.sort_by([("counts", "descending"), ("values", "ascending")])[:MAX_CATEGORIES]
        counts = {it["values"]: it["counts"] for it in top.to_pylist() if it["counts"] >= MIN_USERS}
        rest = len(values) - sum(counts.values())
        rest *= rest >= MIN_USERS and bool(counts)
        total = sum(counts.values()) + rest
        shares = {category: count / total for category, count in counts.items()}
        return cls(name=name, shares=shares, other=rest / max(total, 1))

    @property
    def contrasts(self) -> list[Contrast]:
        names = [repr(category) if category else "missing" for category in self.shares]
        names += ["any other"] * bool(self.other)
        return [Contrast(self.name, f"{names[0]} to {name}", _INDICATOR) for name in names[1:]]

    def encode(self, values: Array, out: Floats) -> None:
        known = pa.array(list(self.shares), pa.string())
        codes = pc.index_in(_text(values).fill_null(""), known).fill_null(len(known)).to_numpy()
        shares = np.array([*self.shares.values(), self.other])
        table = _INDICATOR * (np.eye(len(shares)) - shares[:, None])
        table[:, -1] *= bool(self.other)
        codes = codes.astype(np.intp)
        for row, column in zip(out, table[1:], strict=False):
            column.take(codes, out=row, mode="clip")


class Encoding(BaseModel, frozen=True):
    features: tuple[Numeric | Categorical, ...] = ()

    @classmethod
    def learn(cls, statistics: Statistics, names: Sequence[str]) -> Self:
        features: list[Numeric | Categorical] = []
        for name in dict.fromkeys(names):
            values = _feature(statistics, name)
            numbers, numeric = _numbers(values)
            features.append(
                Numeric.learn(name, numbers) if numeric else Categorical.learn(name, values)
            )
        return cls(features=tuple(features))

    @property
    def contrasts(self) -> list[Contrast]:
        """One for each column after the intercept."""
        return [contrast for feature in self.features for contrast in feature.contrasts]

    @property
    def columns(self) -> int:
        return 1 + len(self.contrasts)

    def design(self, statistics: Statistics) -> Floats:
        """(columns, users), the first all ones."""
        design, first = np.ones((self.columns, len(statistics))), 1
        for feature in self.features:
            if size := len(feature.contrasts):
                feature.encode(_feature(statistics, feature.name), design[first : first + size])
                first += size
        return design


def _feature(statistics: Statistics, name: str) -> Array:
    if name not in statistics.features:
        raise DataError(
            f"The model uses the feature {name!r}, which these users lack. "
            "Add it to [model].features, and summarize again."
        )
    return statistics.features[name]


def _text(values: Array) -> pa.Array:
    kind = pa.string() if values.dtype == object else None
    return pa.array(values, kind, from_pandas=True).cast(pa.string())


def _numbers(values: Array) -> tuple[Floats, bool]:
    """The values with NaN for any that is no number, and whether all of those mean "missing"."""
    if values.dtype != object:
        return values.astype(float, copy=False), True
    # Text is mostly a few categories, and each need be parsed only once.
    encoded = _text(values).dictionary_encode()
    text, numeric = pc.replace_substring(encoded.dictionary, ",", "."), True
    try:
        numbers = text.cast(pa.float64())
    except pa.ArrowInvalid:
        text = pc.utf8_trim_whitespace(text)
        valid = pc.match_substring_regex(text, _NUMBER)
        numbers = pc.if_else(valid, text, None).cast(pa.float64())
        blank = pc.match_substring_regex(text.filter(pc.invert(valid)), _NOT_A_NUMBER)
        numeric = pc.all(blank, min_count=0).as_py()
    return numbers.take(encoded.indices).to_numpy(zero_copy_only=False), numeric
