"""One writer at a time in an output folder. A second waits its turn."""

import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from pyarrow import fs

from sojourn.core import progress
from sojourn.storage import files

LEASE_SECONDS = 60.0
_held = threading.local()


@contextmanager
def locked(output: str) -> Iterator[None]:
    """A thread that holds the lock may take it again. A killed holder loses it."""
    held = vars(_held)
    if output in held:
        yield
        return
    system, path = files.resolve(files.join(output, "work"))
    with _file_lock(path) if system.type_name == "local" else _lease(system, path) as held[output]:
        try:
            yield
        finally:
            del held[output]


def check_lock(output: str) -> None:
    """Before a write that others see: a holder that stalled for a whole lease may have lost it."""
    if (is_lost := vars(_held).get(output)) and is_lost():
        raise OSError(f"This run stalled and lost its lock on {output}. Run it again.")


@contextmanager
def _file_lock(folder: str) -> Iterator[None]:
    Path(folder).mkdir(parents=True, exist_ok=True)
    lock = FileLock(Path(folder, "lock"))
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        progress.begin("Waiting for another run")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _lease(system: fs.FileSystem, folder: str) -> Iterator[Callable[[], bool]]:
    """Object stores list what was written, so of two who write and list, one sees the other."""
    mine, done = f"{folder}/leases/{uuid.uuid4().hex}", threading.Event()

    def renew() -> float:
        began = time.time()  # The monotonic clock stops while a machine sleeps.
        system.open_output_stream(mine).close()
        return began

    renewed = renew()

    def is_lost() -> bool:
        return time.time() - renewed > 0.8 * LEASE_SECONDS

    def rivals() -> bool:
        # The store's clock judges every lease, so the machines' clocks do not matter.
        leases = {
            it.path: it.mtime_ns / 1e9
            for it in system.get_file_info(fs.FileSelector(f"{folder}/leases"))
        }
        now = leases.pop(mine)
        for path in [it for it, seen in leases.items() if now - seen > LEASE_SECONDS]:
            del leases[path]
            with suppress(OSError):
                system.delete_file(path)
        return bool(leases)

    def keep() -> None:
        nonlocal renewed
        while not done.wait(LEASE_SECONDS / 6) and not is_lost():
            with suppress(OSError):
                began = renew()
                if not is_lost():  # A slow renewal may land after a rival has taken over.
                    renewed = began

    if rivals():
        progress.begin("Waiting for another run")
    while rivals():
        system.delete_file(mine)
        time.sleep(random.uniform(0.02, 0.1) * LEASE_SECONDS)
        renewed = renew()
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield is_lost
    finally:
        done.set()
        keeper.join()
        with suppress(OSError):
            system.delete_file(mine)
