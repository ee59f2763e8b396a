"""A history is rebuilt when the way its files are read changes, and not when a key is added."""

import json
from pathlib import Path

import pytest

from sojourn.core.sections import Input
from sojourn.history.catalog import Catalog
from sojourn.history.changes import empty_catalog, plan_changes
from sojourn.history.fingerprint import matches_fingerprint

RELEASE = Path(__file__).parents[1] / "released" / "version_1"
KEYS = {"user": "user_id", "time": "time", "amount": "amount"}
FEATURES = ("country",)


class LaterInput(Input):
    """The section as a later release might have it."""

    added: tuple[str, ...] = ("a", "b")


@pytest.fixture(params=["released", "current"])
def settings(request):
    """The fingerprint of `KEYS` and `FEATURES`, as the release stored it and as it is now."""
    if request.param == "current":
        return empty_catalog(Input(**KEYS), FEATURES).settings
    [file] = RELEASE.glob("out/work/*/catalogs/input.json")
    return Catalog.model_validate_json(file.read_text()).settings


@pytest.mark.parametrize("table", [Input(**KEYS), LaterInput(**KEYS, timezone="UTC")])
def test_keys_at_their_default_are_not_stored(table):
    assert json.loads(empty_catalog(table, FEATURES).settings) == [KEYS, ["country"]]


@pytest.mark.parametrize(
    ("section", "changed", "features", "is_read_again"),
    [
        (Input, {}, FEATURES, False),
        (Input, {"follow_up": "last_event"}, FEATURES, False),
        (LaterInput, {}, FEATURES, False),
        (LaterInput, {"added": ["a", "b"]}, FEATURES, False),
        (LaterInput, {"added": ["a"]}, FEATURES, True),
        (Input, {"timezone": "Europe/Paris"}, FEATURES, True),
        (Input, {"amount": None}, FEATURES, True),
        (Input, {}, (), True),
    ],
)
def test_a_stored_file_is_read_again_only_if_a_setting_changed(
    settings, section, changed, features, is_read_again
):
    keys = KEYS | {"path": str(RELEASE / "events" / "2024-07-01.parquet")}
    _, catalog = plan_changes(Input(**keys), FEATURES, None, None)
    before = catalog.model_copy(update={"settings": settings})
    plan, _ = plan_changes(section(**keys | changed), features, None, before)
    assert bool(plan.splits) == is_read_again


def test_a_filter_on_true_is_not_a_filter_on_one():
    stored = empty_catalog(Input(**KEYS, where={"paid": True}), ()).settings
    assert matches_fingerprint(stored, Input(**KEYS, where={"paid": True}), ())
    assert not matches_fingerprint(stored, Input(**KEYS, where={"paid": 1}), ())


def test_a_key_that_this_release_lacks_does_not_match():
    stored = empty_catalog(LaterInput(**KEYS, added=["c"]), ()).settings
    assert not matches_fingerprint(stored, Input(**KEYS), ())


@pytest.mark.parametrize("stored", ["", "null", "[]", "[1, 2]"])
def test_unreadable_settings_do_not_match(stored):
    assert not matches_fingerprint(stored, Input(**KEYS), ())


@pytest.mark.parametrize(
    ("stored", "is_read_again"),
    [
        ({"reading": None, "years": False, "decimal_mark": None}, False),
        ({"reading": None, "years": False}, False),
        ({"reading": None, "years": True}, True),
        ({"reading": None, "years": False, "of_a_later_release": 1}, True),
    ],
)
def test_a_field_that_a_stored_convention_lacks_is_at_its_default(tmp_path, stored, is_read_again):
    (tmp_path / "old.csv").write_text("user,time\n1,2024-01-01\n")
    table = Input(path=str(tmp_path), user="user", time="time")
    _, catalog = plan_changes(table, (), None, None)
    (tmp_path / "new.csv").write_text("user,time\n22,2024-01-02\n")
    plan, _ = plan_changes(table, (), None, catalog.model_copy(update={"convention": stored}))
    read = {Path(split.file).name for split in plan.splits}
    assert read == ({"old.csv", "new.csv"} if is_read_again else {"new.csv"})
