"""An error in reading a table names the section of the job that is at fault."""

import re

import pytest

from sojourn import SojournError
from sojourn.sources import plan_input
from sojourn.storage.job_file import load_job

from support import make_job

ROWS = "user,time\nZoë,2024-01-01\n"


@pytest.mark.parametrize("section", ["input", "users"])
@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (ROWS.encode("cp1252"), {}, "Set encoding in [{}] to"),
        (b"PAR1 and no more", {}, "leave it out of [{}].path"),
        (ROWS.encode(), {"time_format": "%d/%m"}, "[{}].time_format is '%d/%m'"),
    ],
)
def test_the_error_names_the_section(tmp_path, section, content, keys, message):
    (tmp_path / "table").write_bytes(content)
    keys = keys | {"path": str(tmp_path / "table")}
    if section == "users":
        keys["signup"] = "time"
    table, features = load_job(make_job(**{section: keys})).tables[section]
    with pytest.raises(SojournError, match=re.escape(message.format(section))):
        plan_input(table, features)
