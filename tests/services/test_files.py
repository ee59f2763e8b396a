"""What we rely on in a disk and in S3."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sojourn
from sojourn.core.threads import available_cores
from sojourn.sources.listing import list_files
from sojourn.storage import files, locking
from sojourn.storage.tables import read_table, write_table


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path, s3):
    return str(tmp_path) if request.param == "disk" else s3(tmp_path.name)


@pytest.fixture(scope="module")
def put(s3):
    """Write a key as another tool would."""
    [address] = parse_qs(urlsplit(s3("")).query)["endpoint_override"]
    client = boto3.client("s3", endpoint_url=f"http://{address}", region_name="us-east-1")
    return lambda key, body=b"": client.put_object(Bucket="bucket", Key=key, Body=body)


def test_a_retry_that_fails_leaves_the_first_try_whole(folder):
    def failing():
        yield pa.table({"n": [1]})
        raise MemoryError

    write_table(folder, "users", [pa.table({"n": [1, 2]})])
    with pytest.raises(MemoryError):
        write_table(folder, "users", failing())
    assert read_table(folder, "users")["n"].to_pylist() == [1, 2]


def test_a_try_that_still_runs_does_not_disturb_its_retry(folder):
    def overtaken():
        yield pa.table({"n": [1]})
        write_table(folder, "users", [pa.table({"n": [1, 2]})])
        assert read_table(folder, "users")["n"].to_pylist() == [1, 2]
        system, path = files.resolve(files.join(folder, "users"))
        assert pq.read_table(path, filesystem=system)["n"].to_pylist() == [1, 2]
        yield pa.table({"n": [2]})

    write_table(folder, "users", overtaken())
    assert read_table(folder, "users")["n"].to_pylist() == [1, 2]


def test_a_hash_is_part_of_a_name(tmp_path):
    files.write_text(f"{tmp_path.as_uri()}/shop#2", "kept")
    assert (tmp_path / "shop#2").read_text() == "kept"


def test_a_listing_has_every_page_and_no_marker(s3, put):
    for marker in ("many", "many/", "many/day/", "many/day_$folder$"):
        put(marker)
    for number in range(1_001):
        put(f"many/day/{number}.csv", b"user,time")
    assert len(list_files(s3("many"), "path")[0]) == 1_001


def test_keys_that_cannot_be_read_are_refused(s3, put):
    put("doubled//1.csv", b"user,time")
    with pytest.raises(sojourn.ConfigError, match="hold //"):
        list_files(s3("doubled"), "path")


@pytest.mark.parametrize(("status", "kind"), [(503, OSError), (403, sojourn.ConfigError)])
def test_a_store_that_is_down_is_no_mistake_in_the_job(s3, status, kind):
    class Failing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(status)

    with ThreadingHTTPServer(("127.0.0.1", 0), Failing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = f"endpoint_override=127.0.0.1:{server.server_port}&scheme=http&region=us-east-1"
        with pytest.raises(kind, match="AWS Error"):
            list_files(f"s3://bucket/events?{options}", "path")
        server.shutdown()


def test_a_lease_is_lost_while_its_renewal_hangs(s3, monkeypatch):
    system, path = files.resolve(s3("hung/work"))
    flowing = threading.Event()

    class Slow:
        get_file_info, delete_file = system.get_file_info, system.delete_file

        def open_output_stream(self, path):
            flowing.wait()
            return system.open_output_stream(path)

    monkeypatch.setattr(locking, "LEASE_SECONDS", 1.5)
    flowing.set()
    with locking._lease(Slow(), path) as is_lost:
        flowing.clear()
        time.sleep(1.5)
        during = is_lost()
        flowing.set()
        time.sleep(0.5)
        assert (during, is_lost()) == (True, True)


@pytest.mark.parametrize(
    ("limits", "limited"),
    [
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_threads_follow_a_containers_quota(tmp_path, limits, limited):
    unlimited = available_cores(tmp_path)
    for name, text in limits.items():
        files.write_text(str(tmp_path / name), text)
    assert available_cores(tmp_path) == (1 if limited else unlimited)
