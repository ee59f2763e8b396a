"""Whatever a job holds, it runs or is refused with a message."""

import os
from datetime import date, datetime

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

import sojourn
from sojourn.core.config import Job
from sojourn.storage.job_file import load_job, section_type

from support import make_job

# Those left out name places, which a test must not reach for.
PLACES = {"path", "database", "query", "scheduler", "beam"}
KEYS = [(it, key) for it in Job.model_fields for key in section_type(it).model_fields]
WORDS = ["", "user", "time", "end", "label", "amount", "a", "b", "A", "active", "inactive", "state"]
WORDS += ["day", "continuous", "number", "30d", "0d", "%Y", "markov", "renewal", "drift", "auto"]
WORDS += ["last_event", "visits", "row", "period", "2024-02-01", "\0", "utf-16", "rot13", "../x"]
ATOMS = st.sampled_from(
    [*WORDS, True, -1, 0, 1, 2, 0.5, 1e-300, 1e300, 10**30, float("nan"), date(2024, 2, 1)]
)
VALUES = st.recursive(
    ATOMS,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2)
    ),
    max_leaves=3,
)
LOG = pa.table(
    {
        "user": [n % 7 for n in range(60)],
        "time": [datetime(2024, 1 + n % 5, 1 + n % 28) for n in range(60)],
        "end": [datetime(2024, 2 + n % 5, 28) for n in range(60)],
        "label": ["ab"[n % 3 == 0] for n in range(60)],
        "amount": [n / 2 for n in range(60)],
    }
)
BASES = [
    make_job(),
    make_job(input={"state": "label"}),
    make_job(input={"end": "end"}),
    make_job("continuous", "30d", input={"event": "label"}),
]
EXAMPLES = int(os.environ.get("SOJOURN_EXAMPLES", 300))


@settings(max_examples=EXAMPLES)
@given(
    base=st.sampled_from(BASES),
    changes=st.dictionaries(
        st.sampled_from([it for it in KEYS if it[1] not in PLACES]), VALUES, min_size=1, max_size=2
    ),
)
def test_any_value_of_any_key_gives_a_forecast_or_a_message(base, changes):
    job = {name: dict(section) for name, section in base.items()}
    for (name, key), value in changes.items():
        section = job.setdefault(name, {})
        (section.setdefault("other", {}) if name == "variables" else section)[key] = value
    try:
        outcome = len(sojourn.run(job, LOG).table("users"))
    except sojourn.SojournError as error:
        outcome = str(error).endswith((".", "?"))
    assert outcome


@settings(max_examples=EXAMPLES)
@given(
    parts=st.lists(
        st.sampled_from(
            [
                b"[input]\n",
                b"[[model]]\n",
                b"[variables.a]\n",
                b"input = 1\n",
                b"variables = [1]\n",
                b"path = 2\n",
                b"path = '~nobody/x'\n",
                b'path = "\\u0000"\n',
                b"a = ",
                b"[" * 600,
            ]
        )
        | st.binary(max_size=3),
        max_size=5,
    )
)
def test_any_bytes_as_a_job_file_give_a_message_that_names_it(tmp_path, parts):
    (tmp_path / "job.toml").write_bytes(b"".join(parts))
    try:
        message = repr(load_job(tmp_path / "job.toml"))
    except sojourn.ConfigError as error:
        message = str(error)
    assert "job.toml" in message
