"""Downloads that resume, and that give a file its name only once its checksum is right."""

import errno
import glob
import hashlib
import os
import shutil
import time
from collections import deque
from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from core.errors import HubError, RidgelineError
from core.jobs import TICK_S, Job, Progress, TransferProgress, pause, prefetch
from core.models.hub import Hub, RemoteFile, TransientHubError
from core.units import MIB, file_size_text

RETRY_DELAYS_S = (0.5, 2, 5, 15)
"""Between attempts that brought no bytes."""
LONGEST_WAIT_S = 330
RATE_WINDOW_S = 5


def download(hub: Hub, files: Mapping[Path, RemoteFile], stage: str) -> Job[None]:
    """Fetch files as one unit, in order. Cancelling keeps what has arrived."""
    wanted = {path: file for path, file in files.items() if not path.exists()}
    if not wanted:
        return
    for path in wanted:
        path.parent.mkdir(parents=True, exist_ok=True)
    meter = _Meter(stage, sum(file.size_bytes for file in wanted.values()))
    held_bytes = sum(_size(_part_path(path, file)) for path, file in wanted.items())
    folder = next(iter(wanted)).parent
    if meter.total_bytes - held_bytes > (free_bytes := shutil.disk_usage(folder).free):
        raise RidgelineError(
            f"The download needs {file_size_text(meter.total_bytes - held_bytes)}, and the drive with {folder} has "
            f"{file_size_text(free_bytes)} free. Make room, or set RIDGELINE_HOME to a folder on another drive."
        )
    for path, file in wanted.items():
        yield from exclusively(path, _download_one(hub, file, path, meter))
        meter.finished_bytes += file.size_bytes


def exclusively(path: Path, make: Job[None]) -> Job[None]:
    """Make a file, unless another process has done so by the time that this one's turn comes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = _lock(path)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=TICK_S)
        except Timeout:
            yield Progress(f"Waiting for another download of {path.name}")
    try:
        if not path.exists():
            yield from make
    finally:
        lock.release()


def discard(path: Path) -> None:
    """Delete what a download of `path` has fetched so far, unless one is running."""
    if parts := _parts_of(path):
        with suppress(Timeout), _lock(path).acquire(timeout=0):
            for part in parts:
                part.unlink(missing_ok=True)


def _download_one(hub: Hub, file: RemoteFile, path: Path, meter: "_Meter") -> Job[None]:
    part_path = _part_path(path, file)
    for stale in set(_parts_of(path)) - {part_path}:
        stale.unlink()
    digest = hashlib.sha256() if len(file.checksum) == 64 else hashlib.sha1(b"blob %d\0" % file.size_bytes)
    try:
        with part_path.open("a+b") as part:
            part.seek(0)
            while block := part.read(8 * MIB):
                digest.update(block)
                yield Progress("Checking what was downloaded before", part.tell() / max(file.size_bytes, 1))
            yield from _receive(hub, file, part, digest, meter)
            part.flush()
            os.fsync(part.fileno())
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise RidgelineError(
                f"The drive with {path.parent} is full. Make room, then try again to resume."
            ) from None
        raise
    if digest.hexdigest() != file.checksum:
        part_path.unlink()
        raise HubError(f"{path.name} arrived damaged: its checksum is wrong, so it was deleted. Try again.")
    part_path.replace(path)


def _receive(hub: Hub, file: RemoteFile, part: IO[bytes], digest: "hashlib._Hash", meter: "_Meter") -> Job[None]:
    failures = 0
    while (start := part.tell()) < file.size_bytes:
        try:
            with closing(prefetch(partial(hub.stream, file, start), ahead=64)) as arrivals:
                for chunks in arrivals:
                    for chunk in chunks:
                        part.write(chunk)
                        digest.update(chunk)
                    yield from meter.report(part.tell(), file.size_bytes)
        except TransientHubError as error:
            failures = 1 if part.tell() > start else failures + 1
            if failures > len(RETRY_DELAYS_S):
                raise
            yield Progress("The connection dropped; trying again")
            yield from pause(min(error.retry_after_s or RETRY_DELAYS_S[failures - 1], LONGEST_WAIT_S))


class _Meter:
    def __init__(self, stage: str, total_bytes: int) -> None:
        self.total_bytes = total_bytes
        self.finished_bytes = 0
        self._stage = stage
        self._samples: deque[tuple[float, int]] = deque()

    def report(self, part_bytes: int, file_bytes: int) -> Generator[TransferProgress, None, None]:
        now_s, done_bytes = time.monotonic(), self.finished_bytes + part_bytes
        if self._samples and now_s - self._samples[-1][0] < TICK_S and part_bytes < file_bytes:
            return
        self._samples.append((now_s, done_bytes))
        while now_s - self._samples[0][0] > RATE_WINDOW_S:
            self._samples.popleft()
        then_s, then_bytes = self._samples[0]
        rate = (done_bytes - then_bytes) / (now_s - then_s) if now_s - then_s > 0.25 else None
        yield TransferProgress(self._stage, done_bytes, self.total_bytes, rate)


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_name(f".{path.name}.lock"), thread_local=False)


def _part_path(path: Path, file: RemoteFile) -> Path:
    # The checksum keeps bytes of a file that was replaced upstream from being resumed.
    return path.with_name(f"{path.name}.{file.checksum[:12]}.part")


def _parts_of(path: Path) -> list[Path]:
    return list(path.parent.glob(f"{glob.escape(path.name)}.*.part"))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
