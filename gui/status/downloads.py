"""Downloads under way, a row each."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame, QWidget

from core.errors import DoesNotFitError, RidgelineError
from core.jobs import Job, Progress, TransferProgress, wait_for
from core.models import fetching, names
from core.planning.planner import Planner
from core.running import computer, loading
from core.running.session import Session
from gui.shared.bars import Bar
from gui.shared.host import ModelHost, Order
from gui.shared.notice import Notice
from gui.shared.tasks import Task
from gui.shared.theme import L, M, S
from gui.shared.widgets import Button, ElidedLabel, Label, column, frame, row


class Downloads(QFrame):
    arrived = Signal(Order)

    def __init__(self, host: ModelHost) -> None:
        super().__init__()
        self.setProperty("role", "bar")
        self._host = host
        self.rows: dict[str, DownloadRow] = {}
        self._layout = column()
        self._layout.setContentsMargins(L, S, L, S)
        self.setLayout(self._layout)
        self.hide()

    def fetch(self, order: Order) -> None:
        if order.model not in self.rows:
            self.rows[order.model] = added = DownloadRow(order, self._host)
            added.starter_wanted.connect(self.fetch)
            added.arrived.connect(self.arrived)
            added.over.connect(self._remove)
            self._layout.addWidget(added)
            self.show()
        self.rows[order.model].start(order)

    def _remove(self, model: str) -> None:
        removed = self.rows.pop(model)
        removed.hide()
        removed.deleteLater()
        self.setVisible(bool(self.rows))


class DownloadRow(QWidget):
    arrived = Signal(Order)
    starter_wanted = Signal(Order)
    over = Signal(str)

    def __init__(self, order: Order, host: ModelHost) -> None:
        super().__init__()
        self._order = order
        self._host = host
        self._task: Task | None = None
        self._is_discarding = False
        self.stage = ElidedLabel(order.title, "strong")
        self.stage.setFixedWidth(320)
        self.bar = Bar("Download progress")
        self.figures = Label(role="muted")
        self.figures.setMinimumWidth(280)
        self.pause = Button("Pause", self._toggle, icon="pause")
        self.cancel = Button("Cancel", self._discard, icon="x", tip="Stop, and delete what has been downloaded so far")
        meanwhile = Button("Try the starter meanwhile", self._want_starter, "link")
        self._progress = frame(row(self.stage, self.bar, self.figures, meanwhile, self.pause, self.cancel, spacing=M))
        meanwhile.setVisible(order.model not in names.STARTERS)
        self.notice = Notice()
        self.setLayout(column(self._progress, self.notice))

    def start(self, order: Order | None = None) -> None:
        if self._task:
            return
        self._order = order or self._order
        self.notice.hide()
        self._progress.show()
        self.pause.relabel("Pause", "pause")
        self._task = Task(_obtain(self._order, self._host.session, self._host.is_loading))
        self._task.progressed.connect(self._show_progress)
        self._task.done.connect(self._done)
        self._task.failed.connect(self._failed)
        self._task.cancelled.connect(self._paused)

    def _show_progress(self, event: Progress | TransferProgress) -> None:
        self.stage.setText(event.stage)
        self.figures.setText(event.figures if isinstance(event, TransferProgress) else "")
        if event.fraction is not None:
            self.bar.set_fraction(event.fraction)

    def _toggle(self) -> None:
        if self._task:
            self._task.cancel()
        else:
            self.start()

    def _paused(self) -> None:
        self._task = None
        self.stage.setText(f"Paused: {self._order.title}")
        self.figures.setText(self.figures.text().partition(" · ")[0])
        self.pause.relabel("Resume", "play")
        if self._is_discarding:
            self._discard()

    def _discard(self) -> None:
        self._is_discarding = True
        if self._task:
            self._task.cancel()
            return
        model = self._order.model
        self._task = Task(wait_for(lambda: fetching.discard_unfinished(model)))
        self._task.done.connect(self._leave)
        self._task.cancelled.connect(self._leave)
        self._task.failed.connect(self._failed)

    def _done(self) -> None:
        if not self._is_discarding:
            self.arrived.emit(self._order)
        self._leave()

    def _failed(self, error: RidgelineError) -> None:
        self._task, self._is_discarding = None, False
        steps: dict[str, Callable[[], None]] = {"Try again": self.start}
        if isinstance(error, DoesNotFitError):
            steps = {"Go on anyway": lambda: self.start(replace(self._order, anyway=True))}
        if self._order.model not in names.STARTERS:
            steps["Try the starter"] = self._want_starter
        self._progress.hide()
        self.notice.report(error, steps | {"Dismiss": self._leave})

    def _want_starter(self) -> None:
        self.starter_wanted.emit(Order.for_starter(names.STARTER))
        if not self.notice.isHidden():
            self._leave()

    def _leave(self) -> None:
        self.over.emit(self._order.model)


def _obtain(order: Order, loaded: Session | None, is_loading: bool) -> Job[None]:
    planner = yield from computer.planner_here(order.wishes, loaded)
    if is_loading:  # That model will give way to this one, and what it holds so far is unknown.
        gpus = tuple(replace(gpu, free_bytes=None) for gpu in planner.machine.gpus)
        planner = Planner(replace(planner.machine, gpus=gpus, ram_free_bytes=None))
    yield from loading.obtain(order.model, planner, order.wishes, anyway=order.anyway)
