"""The manual's examples run."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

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


def test_the_quickstarts_commands_run(tmp_path):
    script = "".join(blocks(ROOT / "docs" / "quickstart.md", "sh")[1:])  # The first installs.
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert len(list(tmp_path.glob("out/runs/*/report.html"))) == 2
    assert "expected" in (tmp_path / "totals.csv").read_text()


def test_the_readmes_job_is_complete():
    assert load_job(tomllib.loads(blocks(PAGES[0], "toml")[0])).horizons == (1, 2, 3, 4, 5, 6)


def test_every_key_is_documented():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    keys = [key for name in Job.model_fields for key in section_type(name).model_fields]
    assert [key for key in keys if f"`{key}`" not in reference] == []
