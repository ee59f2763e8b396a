"""Dividing the input into splits on the driver, and reading each one on a worker."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from sojourn.core.errors import ConfigError
from sojourn.core.sections import AMOUNT, Table
from sojourn.core.threads import ahead, map_threads
from sojourn.sources.buffers import texts
from sojourn.sources.columns import Wanted, fold, wanted_columns
from sojourn.sources.conventions import check_readable, decide
from sojourn.sources.events import Events, clean
from sojourn.sources.formats import preview
from sojourn.sources.listing import InputFile, find_duplicates, list_files, partitions
from sojourn.sources.payload import decimal_mark
from sojourn.sources.rows import CHUNK_ROWS, Extent, Layout, Preview, Rows, blaming, gather
from sojourn.sources.times import Convention
from sojourn.storage.files import readers

_SAMPLED_FILES = 200


@dataclass(frozen=True)
class Split:
    """A part of one file, with all that is needed to read it."""

    file: str
    index: int
    """Its order within the file."""
    extent: Extent
    layout: Layout
    constants: Mapping[str, str]
    """The columns that the file's partitions supply."""
    source: Table
    features: tuple[str, ...]
    convention: Convention = field(default_factory=Convention)

    @property
    def size(self) -> int:
        """Its share of the file's bytes."""
        return self.extent.size

    @property
    def estimated_rows(self) -> int:
        return self.extent.estimated_rows


@dataclass(frozen=True)
class Plan:
    files: tuple[InputFile, ...]
    """Those that are read, sorted by path."""
    duplicates: dict[str, str]
    """Each file left out as a copy, and the file that it copies."""
    skipped: dict[str, str]
    """Each other file left out, and why."""
    splits: tuple[Split, ...]
    convention: Convention

    @property
    def estimated_rows(self) -> int:
        return sum(split.estimated_rows for split in self.splits)


def plan_input(source: Table, features: Sequence[str] = (), output: str | None = None) -> Plan:
    files, skipped = list_input(source, output)
    plan = plan_files(source, features, files)
    return replace(plan, skipped=skipped | plan.skipped)


def list_input(source: Table, output: str | None) -> tuple[list[InputFile], dict[str, str]]:
    if source.path is None:
        raise ConfigError(f"[{source.section}].path is missing. Add it.")
    return list_files(source.path, f"[{source.section}].path", output)


def plan_files(
    source: Table,
    features: Sequence[str],
    files: Sequence[InputFile],
    known: Convention | None = None,
) -> Plan:
    """Reads the start of each file, and more only if that leaves the times in doubt."""
    wanted = wanted_columns(source, features)

    def look(file: InputFile) -> list[tuple[Preview, dict[str, str]]]:
        with blaming(file.path):
            keys = partitions(file.path)
            return [
                (it, _constants(wanted, it, keys)) for it in preview(file, source, wanted, keys)
            ]

    looks = list(map_threads(look, files, readers(source.path or "")))
    previews = {file.path: seen for file, seen in zip(files, looks, strict=True) if seen}
    skipped = {file.path: "empty" for file in files if file.path not in previews}
    files = [file for file in files if file.path in previews]
    duplicates = find_duplicates(
        files, {path: (*it[0][1].items(),) for path, it in previews.items()}
    )
    files = [file for file in files if file.path not in duplicates]
    splits = [
        Split(file.path, index, extent, layout, constants, source, tuple(features))
        for file in files
        for index, (extent, layout, constants) in enumerate(
            (extent, seen.layout, constants)
            for seen, constants in previews[file.path]
            for extent in seen.extents
        )
    ]
    convention = known or _convention(source, splits, [it for of in previews.values() for it in of])
    decided = tuple(replace(split, convention=convention) for split in splits)
    return Plan(tuple(files), duplicates, skipped, decided, convention)


def _convention(
    source: Table, splits: list[Split], previews: list[tuple[Preview, dict[str, str]]]
) -> Convention:
    step = 1 + len(previews) // _SAMPLED_FILES
    times = [time for seen, _ in previews for time in seen.times[::step]]
    times += [constants[source.dated] for _, constants in previews if source.dated in constants]
    sample = texts(times)
    commas_likely = any(seen.commas_likely for seen, _ in previews)
    convention = decide(sample, _column(splits, source.dated), source, commas_likely)
    check_readable(sample, _column(splits, source.dated), source, convention)
    if amount := source.payload.get(AMOUNT):
        mark = decimal_mark(_column(splits, amount), source, commas_likely)
        convention = replace(convention, decimal_mark=mark)
    return convention


def read_split(split: Split) -> Iterator[Events]:
    """Chunks of at most about a million rows. A long split, which no one can share, reads ahead."""
    with blaming(split.file):
        for rows in ahead(_rows(split)) if split.estimated_rows > 4 * CHUNK_ROWS else _rows(split):
            yield clean(rows, split.source, split.features, split.convention)


def _constants(wanted: Wanted, seen: Preview, keys: Mapping[str, str]) -> dict[str, str]:
    by_fold = {fold(key): value for key, value in keys.items()}
    return {name: by_fold[fold(name)] for name in wanted if name not in seen.found}


def _rows(split: Split) -> Iterator[Rows]:
    for rows in gather(split.layout.read(split.extent.start, split.extent.stop)):
        constants = {
            name: pa.repeat(texts([value])[0], len(rows.row))
            for name, value in split.constants.items()
        }
        yield replace(rows, columns={**rows.columns, **constants})


def _column(splits: Sequence[Split], name: str) -> Iterator[pa.Array]:
    for split in splits:
        with blaming(split.file):
            yield from (rows.columns[name] for rows in _rows(split))
