"""Progress and rate over a run of files."""

import time
from collections import deque
from collections.abc import Iterator

from core.jobs import TICK_S, TransferProgress

RATE_WINDOW_S = 5


class Meter:
    def __init__(self, stage: str, total_bytes: int) -> None:
        self.total_bytes = total_bytes
        self.finished_bytes = 0
        """In the files before the present one."""
        self._stage = stage
        self._samples: deque[tuple[float, int]] = deque()

    def report(self, file_bytes: int) -> Iterator[TransferProgress]:
        """At most one event a tick, and always the last."""
        now_s, done_bytes = time.monotonic(), self.finished_bytes + file_bytes
        if self._samples and now_s - self._samples[-1][0] < TICK_S and done_bytes < self.total_bytes:
            return
        self._samples.append((now_s, done_bytes))
        while now_s - self._samples[0][0] > RATE_WINDOW_S:
            self._samples.popleft()
        then_s, then_bytes = self._samples[0]
        rate = (done_bytes - then_bytes) / (now_s - then_s) if now_s - then_s > 0.25 else None
        yield TransferProgress(self._stage, done_bytes, self.total_bytes, rate)

    def forget_rate(self) -> None:
        """Bytes that were there already did not arrive just now."""
        self._samples.clear()
