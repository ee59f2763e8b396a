"""Which files of a table must be read tonight."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from sojourn.core.errors import ConfigError
from sojourn.core.sections import Table
from sojourn.history.catalog import Catalog, Source
from sojourn.sources.plan import Plan, list_input, plan_files
from sojourn.sources.times import Convention


def plan_changes(
    table: Table, features: Sequence[str], output: str | None, before: Catalog | None
) -> tuple[Plan, Catalog]:
    """The splits to read, and the catalog to add them to. In it, files to read have no pieces yet.

    Its layers list a withdrawn or rewritten file as "", and its `buckets` is 0 if it has none.
    """
    empty = empty_catalog(table, features)
    before = before if before and before.settings == empty.settings else empty
    listed, skipped = list_input(table, output)
    stored = {(it.path, it.size, it.modified_ns): it for it in before.sources}
    same = {
        file.path
        for file in listed
        if file.modified_ns and (file.path, file.size, file.modified_ns) in stored
    }
    # Copies have equal sizes, so only a file as large as one that is not stored can become one.
    sizes = {file.size for file in listed if file.path not in same}
    doubtful = [file for file in listed if file.size in sizes]

    plan, withdrawn = None, len(same) < len(stored)
    if same and not (withdrawn and before.convention != asdict(Convention())):
        with suppress(ConfigError):  # The other files may settle what these leave in doubt.
            plan = (
                plan_files(table, features, doubtful)
                if doubtful
                else Plan((), {}, {}, (), Convention(**before.convention))
            )
    if not plan or asdict(plan.convention) != before.convention:
        plan = plan_files(table, features, listed)
    if asdict(plan.convention) != before.convention:
        before, same = empty, set()
    same -= plan.duplicates.keys()

    sources = [it for it in before.sources if it.path in same]
    sources += [Source(**vars(file)) for file in plan.files if file.path not in same]
    layers = [
        layer.model_copy(update={"sources": tuple(it * (it in same) for it in layer.sources)})
        for layer in before.layers
        if same.intersection(layer.sources)
    ]
    catalog = empty.model_copy(
        update={
            "convention": asdict(plan.convention),
            "buckets": before.buckets if layers else 0,
            "sources": sources,
            "layers": layers,
        }
    )
    splits = tuple(split for split in plan.splits if split.file not in same)
    return replace(plan, skipped=skipped | plan.skipped, splits=splits), catalog


def empty_catalog(table: Table, features: Sequence[str]) -> Catalog:
    settings = json.dumps(
        [table.model_dump(exclude={"path", "follow_up", "amount_per", "outages"}), features]
    )
    return Catalog(
        table=table.section,
        settings=settings,
        buckets=0,
        calendar=not table.numeric,
        features=(*features, *table.payload),
    )
