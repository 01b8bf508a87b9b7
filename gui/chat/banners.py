"""What stands above the editor for as long as it is true: the model's state, and chats that are not being saved."""

import time

from PySide6.QtWidgets import QWidget

from core.database import DamagedStoreError
from core.errors import DoesNotFitError
from core.jobs import Progress
from core.units import duration_text
from gui.chat.chats import Chats
from gui.shared.bars import Bar
from gui.shared.host import ModelHost
from gui.shared.notice import Notice
from gui.shared.theme import M
from gui.shared.widgets import Button, Label, column, frame, row


class Banners(QWidget):
    def __init__(self, host: ModelHost, chats: Chats) -> None:
        super().__init__()
        self._host, self._chats = host, chats
        self._load_started_s: float | None = None
        self.warnings = Label(role="warning", wraps=True)
        self.model, self.store = Notice(), Notice()
        self._stage, self._bar = Label(role="muted"), Bar("Loading progress")
        self._stage.setMinimumWidth(130)
        self._loading = frame(row(self._stage, self._bar, Button("Cancel", host.cancel), spacing=M))
        self.setLayout(column(self.warnings, self.store, self.model, self._loading))
        host.changed.connect(self._show_model)
        host.progressed.connect(self._show_loading)
        chats.trouble_changed.connect(self._show_store)
        self._show_model()
        self._show_store()

    def _show_model(self) -> None:
        host = self._host
        self.warnings.show_text("\n".join(host.session.warnings) if host.session else "")
        self._loading.setVisible(host.is_loading)
        self._bar.set_fraction(0)
        self._load_started_s = None
        if isinstance(host.error, DoesNotFitError):
            self.model.report(host.error, {"Try again": host.reload, "Load anyway": lambda: host.reload(anyway=True)})
        elif host.error:
            self.model.report(host.error, {"Reload": host.reload})
        else:
            self.model.hide()

    def _show_loading(self, event: Progress) -> None:
        self._stage.setText(event.stage)
        if event.fraction is not None:
            self._bar.set_fraction(event.fraction)
            self._load_started_s = self._load_started_s or time.monotonic()
            if (elapsed_s := time.monotonic() - self._load_started_s) > 1 and event.fraction:
                self._stage.setText(f"{event.stage}, {duration_text(elapsed_s * (1 / event.fraction - 1))} left")

    def _show_store(self) -> None:
        if trouble := self._chats.archive.trouble:
            is_damaged = isinstance(trouble, DamagedStoreError)
            self.store.report(trouble, {"Set it aside": self._chats.start_afresh} if is_damaged else {})
        else:
            self.store.hide()
