"""Removing what no run needs any more. Only files with names that we write are ever removed."""

import re
from datetime import UTC, datetime, timedelta

from sojourn.history.catalog import read_catalogs
from sojourn.storage import files
from sojourn.storage.runs import Run, read_latest, read_run

_UNFINISHED_DAYS = 7
_FOLDER = re.compile(r"\d{8}T\d{6}(\.\d{6})?Z-[0-9a-f]{8}")
_PROGRESS = re.compile(r"[0-9a-f]{16}\.json")
_OURS = re.compile(
    r"spill/.*\.(arrow|records)|(.+/)?(part-\d{5}\.parquet|bucket-\d{5}\.arrow)"
    r"|(model|manifest|summary|catalogs/[\w.]+)\.json|report\.html"
)


def runs_in_progress(output: str) -> dict[str, Run]:
    """By the file that records each, newest last."""
    work = files.join(output, "work")
    names = [files.join(work, it) for it in files.list_folder(work) if _PROGRESS.fullmatch(it)]
    found = {name: run for name in names if (run := read_run(output, name))}
    return dict(sorted(found.items(), key=lambda item: item[1].manifest.work))


def tidy(output: str, keep: int) -> None:
    """Call it with the lock held: then whatever no record names was left by a run that died."""
    live, expiry = runs_in_progress(output), datetime.now(UTC) - timedelta(_UNFINISHED_DAYS)
    for name, run in list(live.items())[:-1]:
        if "publish" in run.manifest.stages or run.manifest.work < f"work/{expiry:%Y%m%d}":
            files.remove_file(name)
            del live[name]
    needed = {run.manifest.work for run in live.values()}
    for run in live.values():
        catalogs = read_catalogs(run.work).values()
        needed |= {f"work/{layer.folder}" for catalog in catalogs for layer in catalog.layers}
    for folder in _folders(output, "work"):
        _remove(output, folder, needed)

    latest, published = read_latest(output), 0
    named = {run.manifest.run for run in [*live.values(), latest] if run}
    for folder in reversed(_folders(output, "runs")):
        found = read_run(output, files.join(output, folder, "manifest.json"))
        is_published = bool(found and "publish" in found.manifest.stages)
        published += is_published
        if folder not in named and not (is_published and published <= keep):
            _remove(output, folder, set())
    files.remove_drafts(output)
    files.remove_drafts(files.join(output, "work"))


def _folders(output: str, parent: str) -> list[str]:
    names = files.list_folder(files.join(output, parent))
    return [f"{parent}/{name}" for name in names if _FOLDER.fullmatch(name)]


def _remove(output: str, folder: str, needed: set[str]) -> None:
    if folder not in needed:
        spared = tuple(f"{it.removeprefix(folder)[1:]}/" for it in needed if it.startswith(folder))
        files.remove_matching(
            files.join(output, folder),
            lambda it: bool(_OURS.fullmatch(it)) and not it.startswith(spared),
        )
