"""Real servers on loopback. Outside CI, a test skips if its server is not installed."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from pyarrow import fs

from support import require

AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
}
os.environ.update(AWS)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def start():
    """Start a process that ends with the module, and wait for its port."""
    with ExitStack() as stack:

        def launch(words, port=None, **options):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = stack.enter_context(
                subprocess.Popen(list(map(str, words)), **quiet, **options)
            )
            stack.callback(process.terminate)
            for _ in range(600 if port else 0):
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                assert process.poll() is None, f"{words[:3]} ended"
                time.sleep(0.1)
            return process

        yield launch


@pytest.fixture(scope="module")
def s3(start):
    """From a path to its URI in a new bucket."""
    port = free_port()
    start([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port)
    options = f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
    system, _ = fs.FileSystem.from_uri(f"s3://bucket?{options}&allow_bucket_creation=true")
    system.create_dir("bucket")
    return lambda path: f"s3://bucket/{path}?{options}"


@pytest.fixture(scope="module")
def cluster(start):
    """The address of a scheduler, and its two worker processes."""
    from distributed import Client

    dask, port = [sys.executable, "-m", "dask"], free_port()
    loopback = [
        "--host",
        "127.0.0.1",
        "--protocol",
        "tcp://",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    start([*dask, "scheduler", "--port", port, *loopback], port)
    address = f"tcp://127.0.0.1:{port}"
    workers = [
        start([*dask, "worker", address, "--nthreads", 1, "--no-nanny", *loopback])
        for _ in range(2)
    ]
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
    return address, workers


@pytest.fixture(scope="module")
def database(start):
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    require(found[0], "PostgreSQL is not installed")
    # The server refuses to run as root.
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}
    folder, port = tempfile.mkdtemp(), free_port()
    if owner:
        shutil.chown(folder, **owner)
    initdb = [found[0], "-D", folder, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
    subprocess.run(initdb, check=True, capture_output=True, cwd=folder, **owner)
    server = Path(found[0]).with_name("postgres")
    process = start(
        [server, "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", folder],
        port,
        cwd=folder,
        **owner,
    )
    ready = [server.with_name("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port)]
    while process.poll() is None and subprocess.run(ready, check=False).returncode:
        time.sleep(0.1)
    yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
    process.terminate()
    process.wait()
    shutil.rmtree(folder)
