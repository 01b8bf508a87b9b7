"""Decides how often a streaming reply is drawn."""

import time

from PySide6.QtCore import QObject, QTimer, Signal

SHORTEST_GAP_S, LONGEST_GAP_S = 0.05, 0.4
USUAL_SHARE = 0.25
CONTENDED_SHARE = 0.012
"""When the engine has every core, all its threads wait for the one that the window takes."""


class Pacer(QObject):
    """Emits `due` at once when asked after a rest, and otherwise keeps drawing within a share of the time."""

    due = Signal()

    def __init__(self, parent: QObject, *, is_contended: bool) -> None:
        super().__init__(parent)
        self._share = CONTENDED_SHARE if is_contended else USUAL_SHARE
        self._is_wanted = False
        self._spent_s: float | None = None
        self._rest = QTimer(self, singleShot=True)
        self._rest.timeout.connect(self._rested)

    def ask(self) -> None:
        self._is_wanted = True
        if not self._rest.isActive():
            self._rested()

    def end(self) -> None:
        self._rest.stop()

    def _rested(self) -> None:
        if self._is_wanted:
            # All that this thread did since the last time, so that layout and painting count.
            now_s = time.thread_time()
            cost_s = 0 if self._spent_s is None else now_s - self._spent_s
            self._is_wanted, self._spent_s = False, now_s
            self._rest.start(round(1000 * min(max(cost_s / self._share, SHORTEST_GAP_S), LONGEST_GAP_S)))
            self.due.emit()
