"""Whatever users call things, the page and the picture show the names as text."""

from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

import sojourn

from support import make_job

NAMES = [
    "<script>x</script>",
    '"><leak leak="',
    "' leak='",
    "$x$",
    "../x",
    "{{ 7 }}",
    "&lt;",
    "]]><!--",
]


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.markup, self.text = set(), ""
        self.feed((Path(run.output) / run.manifest.run / "report.html").read_text())

    def handle_starttag(self, tag, attrs):
        self.markup |= {tag, *dict(attrs)}

    def handle_data(self, data):
        self.text += data


def test_states_features_categories_groups_and_files_stay_text(tmp_path):
    random, feature = np.random.default_rng(0), "<leak leak>"
    user, month = np.divmod(np.arange(4_000), 10)
    kind = user % len(NAMES)
    # Each kind of user has a favourite state, so that the page lists effects.
    state = np.where(random.random(len(user)) < 0.5, kind, random.integers(0, 8, len(user)))
    time = (np.datetime64("2024-01") + month).astype("M8[D]")
    names = np.array(NAMES)
    log = pa.table({"user": user, "time": time, "state": names[state], feature: names[kind]})
    (folder := tmp_path / "in").mkdir()
    csv.write_csv(log, folder / "<leak leak>.csv")
    (folder / "<leak leak>empty.csv").touch()
    job = make_job(
        input={"path": str(folder), "state": "state"},
        model={"family": "markov", "features": [feature]},
        forecast={"split": feature},
        output={"path": str(tmp_path / "out")},
    )
    page = Page(sojourn.run(job))
    assert not page.markup & {"script", "leak"}
    assert [it for it in [*NAMES, feature, "<leak leak>empty.csv"] if it not in page.text] == []
    assert not [it for it in tmp_path.rglob("*") if it.stem == "x"]


def test_the_states_of_a_network_stay_text():
    random = np.random.default_rng(0)
    states = {it: random.choice(NAMES, 400) for it in ("one", "other")}
    log = pa.table({"user": np.arange(400) % 20, "time": np.arange(400.0), **states})
    job = make_job(
        "continuous",
        input={"state": "one", "time_format": "number"},
        forecast={"draws": 8},
        variables={"other": {"state": "other"}},
    )
    page = Page(sojourn.run(job, log))
    assert not page.markup & {"script", "leak"}
    assert f"other: {', '.join(sorted(NAMES))}" in page.text


@pytest.mark.parametrize("name", NAMES)
def test_a_drawn_name_stays_text(name):
    common = {"states": [name], "initial": [1]}
    variables = [
        common | {"name": name, "rates": [{"Q": [[0]]}]},
        common | {"name": "b", "parents": [name], "rates": [{"given": [name], "Q": [[0]]}]},
    ]
    picture = ElementTree.fromstring(sojourn.ctbn.draw({"variables": variables}))
    assert [it.text for it in picture.findall(".//{*}text")] == [name, "b"]
    titles = [it.text for it in picture.findall(".//{*}title")]
    assert titles == [f"{name} \N{RIGHTWARDS ARROW} b", f"{name}: {name}", f"b: {name}"]
