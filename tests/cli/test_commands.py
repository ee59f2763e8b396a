"""The command, as a process where that matters."""

import csv
import os
import pty
import resource
import subprocess
import sys
from contextlib import suppress

import pytest

import sojourn
from sojourn.cli import dispatch
from sojourn.cli.output import table_writer

JOB = """
[input]
path = "log.csv"
user = "id"
time = "date"
[model]
period = "month"
[forecast]
horizon = 2
[output]
path = "out"
"""
LOG = "id,date\na,2024-01-05\nb,2024-01-09\na,2024-02-11\n,2024-02-12\nb,soon\nb,2024-03-31\n"

# Python's own connections are audited. A port, Python's or gRPC's, shows among the open files.
WATCHED = """
import contextlib, os, pathlib, sys
from sojourn.cli import main
from sojourn.core import progress

used = []
reaching = {"socket.connect", "socket.sendto", "socket.getaddrinfo", "urllib.Request"}
sys.addaudithook(lambda event, _: event in reaching and used.append(event))

class Watch:
    def begin(self, *_):
        for path in pathlib.Path("/proc/self/fd").glob("*"):
            with contextlib.suppress(FileNotFoundError):  # Another thread has just closed it.
                if "socket:" in (link := os.readlink(path)):
                    used.append(link)
    advance = begin

try:
    with progress.listening(Watch()):
        main()
finally:
    print("network:", used)
"""

# Runs the command, and then looks at the process that it leaves behind.
INSPECTED = """
import atexit, sys
from sojourn.cli import main
from sojourn.core import progress

periods = set()

class Watch:
    def begin(self, *_):
        if sampler := sys.modules.get("apache_beam.runners.worker.statesampler"):
            defaults = sampler.StateSampler.__init__.__defaults__
            periods.add(defaults == (sampler.DEFAULT_SAMPLING_PERIOD_MS,))
    advance = begin

atexit.register(print, "ended in the ordinary way")
import sojourn.cli.display
sojourn.cli.display.showing_progress = lambda: progress.listening(Watch())
try:
    main()
except SystemExit as stop:
    assert stop.code == 0
assert periods == {True}
assert not [finder for finder in sys.meta_path if type(finder).__module__.startswith("sojourn")]
assert not [name for name, module in sys.modules.items() if "Lazy" in type(module).__name__
            and name in ("httplib2", "yaml", "fastavro")]
print("Beam has its extras:", "apache_beam.typehints.pandas_type_compatibility" in sys.modules)

import apache_beam.io.gcp, boto3, pandas, pyarrow, scipy.linalg
assert pyarrow.table(pandas.DataFrame({"a": [1]})).to_pandas()["a"].tolist() == [1]
assert pyarrow.array([pandas.NA, 1], from_pandas=True).null_count == 1
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def call(*words, job=JOB):
        (tmp_path / "job.toml").write_text(job)
        (tmp_path / "log.csv").write_text(LOG)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["sojourn", *words])
        with pytest.raises(SystemExit) as stop:
            dispatch()
        return stop.value.code, *capsys.readouterr()

    return call


def test_the_closing_summary_accounts_for_rows_and_names_the_files(command, tmp_path):
    code, out, _ = command("run", "job.toml")
    assert code == 0
    assert "6 read; 4 used; 1 rejected (no user); 1 rejected (unreadable time)" in out
    assert "2 as of 2024-04-01" in out
    assert str(tmp_path / "out" / "runs") in out
    rejects = sojourn.read(tmp_path / "out", "rejects")
    assert rejects.select(["row", "reason"]).to_pydict() == {
        "row": [5, 6],
        "reason": ["no user", "unreadable time"],
    }


def test_each_stage_is_a_command(command, tmp_path):
    for stage in ("summarize", "fit", "forecast", "publish"):
        assert command(stage, "job.toml", "--as-of", "2024-03-01")[0] == 0
    assert len(sojourn.read(tmp_path / "out", "users")) == 2 * 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('user = "id"', 'user = "customer"', "customer"),
        ('user = "id"', "", "[input].user is missing"),
        ('user = "id"', 'user = "id"\ntimezon = "UTC"', "Did you mean timezone?"),
        ('user = "id"', 'user = "id"\ntimezone = "Mars"', "must name a time zone"),
        ('"month"', '"fortnight"', "[model].period is 'fortnight'"),
        ('"month"', "7", 'needs time_format = "number"'),
        ('"month"', '"year"', "no whole period"),
        ("horizon = 2", "horizon = 2.5", "whole number of periods"),
        ("horizon = 2", "horizon = 0", "greater than 0"),
        ("horizon = 2", "horizon = ", "line 9"),
        ("log.csv", "absent.csv", "absent.csv"),
        ("log.csv", "s3://key:secret@bucket/log.csv", "holds a password"),
        ('path = "out"', 'path = "log.csv"', "log.csv"),
        ('time = "date"', 'time = "id"', "time_format"),
    ],
)
def test_a_bad_job_gets_one_message_and_exit_code_2(command, old, new, message, caplog):
    code, _, err = command("run", "job.toml", job=JOB.replace(old, new))
    assert code == 2
    assert message in err.splitlines()[-1]
    assert "secret" not in err
    assert "while running" not in err
    assert not caplog.records


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "absent.toml"], "Cannot read the job file"),
        (["run", "job.toml", "--as-of", "tomorrow"], "as_of is 'tomorrow'"),
        (["run", "job.toml", "--as-of", "2020-01-01"], "Give a later as_of"),
        (["run", "job.toml", "--model", "job.toml"], "as JSON"),
        (["fit", "job.toml"], "`summarize`"),
        (["demo", "--output", "."], "holds a job or log of yours"),
    ],
)
def test_a_bad_call_gets_one_message_and_exit_code_2(command, words, message):
    code, _, err = command(*words)
    assert code == 2
    assert message in err.splitlines()[-1]


def test_init_prints_its_guesses_and_check_its_counts(command):
    code, out, _ = command("init", "log.csv", "--output", "guessed.toml", "--period", "month")
    assert code == 0
    assert all(it in out for it in ('user = "id"', 'time = "date"', "horizon = 1", "inactive"))
    code, out, _ = command("check", "guessed.toml")
    assert code == 0
    assert "6 read; 4 used; 1 rejected (no user); 1 rejected (unreadable time)" in out
    assert "2024-02-01 1 1 0 2 1 1" in " ".join(out.split())
    assert "2024-02-11" in command("check", "guessed.toml", "--user", "a")[1]


def test_names_stay_text_in_a_csv_export(command, tmp_path):
    users = ["=1+1", "@SUM(A1)", "+cmd|x", "-12", "../up"]
    rows = [f"{user},2024-0{month}-01,=plan" for user in users for month in (1, 2, 3)]
    (tmp_path / "names.csv").write_text("\n".join(["id,date,plan", *rows]))
    job = JOB.replace("log.csv", "names.csv").replace("[model]", 'state = "plan"\n[model]')
    assert command("run", "job.toml", job=job)[0] == 0
    assert command("read", "out", "users", "--output", "users.csv")[0] == 0
    with (tmp_path / "users.csv").open() as file:
        exported = {(row["user_id"], row["state"]) for row in csv.DictReader(file)}
    assert exported == {(it, "'=plan") for it in ["'=1+1", "'@SUM(A1)", "'+cmd|x", *users[3:]]}


@pytest.mark.parametrize(("values", "limit"), [(5_000, "limit is 100"), (400_000, "30,000")])
def test_an_id_named_as_the_state_is_refused_under_a_cap_of_2_gb(tmp_path, values, limit):
    rows = (f"{n % 999},2024-0{1 + n % 3}-01,order-{n % values}\n" for n in range(400_000))
    (tmp_path / "log.csv").write_text("id,date,order\n" + "".join(rows))
    (tmp_path / "job.toml").write_text(JOB.replace("[model]", 'state = "order"\n[model]'))
    result = subprocess.run(
        [sys.executable, "-m", "sojourn", "run", tmp_path / "job.toml"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)),
    )
    assert result.returncode == 2
    assert limit in result.stderr
    assert "[input].state names the right column" in result.stderr


def test_the_demo_shows_progress_opens_no_port_and_downloads_nothing(tmp_path):
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-c", WATCHED, "demo", "--output", tmp_path / "demo"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while more := os.read(screen, 65536):
            shown += more
    out, _ = process.communicate()
    assert process.returncode == 0, shown
    assert b"network: []" in out
    assert b"Forecasting" in shown
    assert b"100%" in shown
    assert set(sojourn.read(tmp_path / "demo", "totals")["state"].to_pylist()) == {
        *("free", "paid", "inactive")
    }


@pytest.mark.parametrize("names_a_runner", [False, True])
def test_the_command_leaves_pandas_importable_and_beam_unpatched(tmp_path, names_a_runner):
    runner = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
    engine = f'[engine]\nbeam = ["--runner={runner}"]\nshards = 2\n' if names_a_runner else ""
    (tmp_path / "job.toml").write_text(JOB + engine)
    (tmp_path / "log.csv").write_text(LOG)
    result = subprocess.run(
        [sys.executable, "-c", INSPECTED, "summarize", tmp_path / "job.toml"],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert f"Beam has its extras: {names_a_runner}" in result.stdout
    assert result.stdout.endswith("ended in the ordinary way\n")


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_summarizing_a_clean_log_does_not_wait_for_pandas(tmp_path, name):
    """Most of pyarrow's conversions to and from NumPy import it, which takes 0.1 s."""
    log = sojourn.simulate(users=50, days=100)
    table_writer(tmp_path / name)(log, tmp_path / name)
    job = JOB.replace("log.csv", name).replace('"id"', '"user_id"')
    (tmp_path / "job.toml").write_text(job.replace('"date"', '"time"\nstate = "event"'))
    script = "import atexit, sys; from sojourn.cli import main\n"
    script += "atexit.register(lambda: print('pandas' in sys.modules)); main()"
    result = subprocess.run(
        [sys.executable, "-c", script, "summarize", tmp_path / "job.toml"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout.endswith("False\n")


def test_help_loads_no_framework():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sojourn", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"apache_beam", "dask", "numba", "numpy", "pyarrow"}


def test_init_names_the_option_that_settles_a_doubt(command, tmp_path):
    (tmp_path / "short.csv").write_text("user,date\na,08/03/2014\na,09/04/2014\n")
    code, _, error = command("init", "short.csv", "--force")
    assert code == 2
    assert error.endswith("that is --time-format.\n")
