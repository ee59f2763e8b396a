"""The manual's examples run."""

import re
import tomllib

import pytest

from sojourn.core.config import Job
from sojourn.core.job_file import load_job, section_type

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [it for it in PAGES if blocks(it, "python")], ids=lambda it: it.name
)
def test_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {"__name__": "example"})
    assert capsys.readouterr().out


def test_the_readmes_job_is_complete():
    assert load_job(tomllib.loads(blocks(PAGES[0], "toml")[0])).horizons == (1, 2, 3, 4, 5, 6)


def test_every_key_is_documented():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    keys = [key for name in Job.model_fields for key in section_type(name).model_fields]
    assert [key for key in keys if f"`{key}`" not in reference] == []
