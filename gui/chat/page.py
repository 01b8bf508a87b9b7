"""Sends messages to the loaded model, and shows what comes back."""

import time

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QStackedWidget, QWidget

from core.chat.message import Message
from core.chat.reply import ENDING_NOTES, Reply, ReplyDelta
from core.engine.protocol import Usage
from core.errors import DoesNotFitError, RidgelineError
from core.jobs import Progress
from core.running.session import sampling_for
from core.units import duration_text
from gui.chat.composer import Composer
from gui.chat.pacer import Pacer
from gui.chat.transcript import QuestionView, ReplyView, Transcript, centred
from gui.chat.welcome import Welcome
from gui.shared.bars import Bar
from gui.shared.host import ModelHost
from gui.shared.notice import Notice
from gui.shared.tasks import Task
from gui.shared.theme import L, M
from gui.shared.widgets import Button, ElidedLabel, Label, Switch, column, frame, row


class ChatPage(QWidget):
    usage_changed = Signal(object)
    reply_ended = Signal()

    def __init__(self, host: ModelHost) -> None:
        super().__init__()
        self._host = host
        self._task: Task | None = None
        self._reply: ReplyView | None = None
        self._usage: Usage | None = None
        self._sends_when_ready = False
        self._load_started_s: float | None = None
        self._pacer = Pacer(self)
        self._pacer.due.connect(self._draw_reply)
        self.title = ElidedLabel("Chat", "strong")
        self.thinking = Switch(
            "Think first", "The model reasons before it answers: slower, and better at hard questions."
        )
        self.new_chat = Button("New chat", self.start_afresh, icon="plus", tip="Ctrl+N")
        self.welcome = Welcome(host)
        self.transcript = Transcript()
        self._body = QStackedWidget()
        self._body.addWidget(self.welcome)
        self._body.addWidget(self.transcript)
        self.warnings = Label(role="warning", wraps=True)
        self.notice = Notice()
        self._stage, self._bar = Label(role="muted"), Bar("Loading progress")
        self._stage.setMinimumWidth(130)
        self._loading = frame(row(self._stage, self._bar, Button("Cancel", host.cancel), spacing=M))
        self.composer = Composer()
        foot = centred(frame(column(self.warnings, self.notice, self._loading, self.composer)))
        layout = column(row(self.title, None, self.thinking, self.new_chat, spacing=L), self._body, foot)
        layout.setContentsMargins(L, M, L, M)
        layout.setStretchFactor(self._body, 1)
        self.setLayout(layout)
        self.setFocusProxy(self.composer)

        self.composer.submitted.connect(self.send)
        self.composer.stopped.connect(self.stop)
        self.composer.failed.connect(self._report)
        self.welcome.suggested.connect(self._ask)
        QShortcut(QKeySequence(Qt.Key.Key_Escape), self, self.stop)
        QShortcut(QKeySequence(QKeySequence.StandardKey.New), self, self.start_afresh)
        host.changed.connect(self._show_model)
        host.progressed.connect(self._show_loading)
        self._show_model()

    @property
    def is_replying(self) -> bool:
        return self._task is not None

    def send(self) -> None:
        session, question = self._host.session, self.composer.draft
        if self.is_replying or not (question.text or question.images):
            return
        if session is None:
            self._sends_when_ready = self._host.is_loading
            self._show_state()
            return
        self.notice.hide()
        self.composer.set_draft(Message("user", ""))
        self.transcript.add(QuestionView(question))
        messages = self.transcript.messages
        self._reply, self._usage = ReplyView(session.plan.file.title), None
        self.transcript.add(self._reply)
        self._pacer.begin(is_contended=session.takes_every_core)
        self._task = Task(session.reply(messages, {"reasoning": "on" if self.thinking.isChecked() else "off"}))
        self._task.progressed.connect(self._extend)
        self._task.done.connect(self._finished)
        self._task.cancelled.connect(self._stopped)
        self._task.failed.connect(self._failed)
        self._task.ended.connect(self._ended)
        self._show_state()

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def start_afresh(self) -> None:
        self.stop()
        self._reply = None
        self.transcript.truncate(0)
        self.usage_changed.emit(None)
        self.notice.setVisible(self._host.error is not None)
        self._show_state()
        self.composer.setFocus()

    def _ask(self, text: str) -> None:
        self.composer.editor.setPlainText(text)
        self.send()

    def _extend(self, delta: ReplyDelta) -> None:
        if self._reply:
            self._usage = delta.usage
            self._reply.extend(delta)
            self._pacer.ask()

    def _draw_reply(self) -> None:
        if self._reply:
            self._reply.draw()
            self.usage_changed.emit(self._usage)

    def _finished(self, reply: Reply) -> None:
        self._conclude(ENDING_NOTES.get(reply.ending, ""))

    def _stopped(self) -> None:
        self._conclude(ENDING_NOTES["stopped"])

    def _failed(self, error: RidgelineError) -> None:
        draft = self.composer.draft
        if self._reply and self._usage is None and not (draft.text or draft.images):
            # The model never took the message, so it goes back to be changed.
            self.composer.set_draft(self.transcript.messages[-2])
            self.transcript.truncate(len(self.transcript.views) - 2)
        else:
            self._conclude("Interrupted.")
        self._host.check_engine()
        if self._host.session:
            self._report(error)

    def _conclude(self, note: str) -> None:
        if self._reply:
            self._reply.conclude(self._usage, note)
            self.usage_changed.emit(self._usage)

    def _ended(self) -> None:
        self._task = self._reply = None
        self._pacer.end()
        self._show_state()
        self.reply_ended.emit()

    def _report(self, error: RidgelineError) -> None:
        self.notice.report(error, {"Dismiss": self.notice.hide})

    def _show_model(self) -> None:
        host, session = self._host, self._host.session
        self.title.setText(host.order.title if host.order else "Chat")
        self.warnings.show_text("\n".join(session.warnings) if session else "")
        self._loading.setVisible(host.is_loading)
        self._bar.set_fraction(0)
        self.thinking.setVisible(bool(session and session.prompts.can_think))
        self.thinking.setChecked(bool(session and sampling_for(session.plan).thinks))
        self.notice.hide()
        if isinstance(host.error, DoesNotFitError):
            self.notice.report(host.error, {"Try again": host.reload, "Load anyway": lambda: host.reload(anyway=True)})
        elif host.error:
            self.notice.report(host.error, {"Reload": host.reload})
        self._load_started_s = None
        if self._sends_when_ready and not host.is_loading:
            self._sends_when_ready = False
            self.send()
        self._show_state()

    def _show_loading(self, event: Progress) -> None:
        self._stage.setText(event.stage)
        if event.fraction is not None:
            self._bar.set_fraction(event.fraction)
            self._load_started_s = self._load_started_s or time.monotonic()
            if (elapsed_s := time.monotonic() - self._load_started_s) > 1 and event.fraction:
                self._stage.setText(f"{event.stage}, {duration_text(elapsed_s * (1 / event.fraction - 1))} left")

    def _show_state(self) -> None:
        session = self._host.session
        self._body.setCurrentWidget(self.transcript if self.transcript.views else self.welcome)
        self.new_chat.setEnabled(bool(self.transcript.views))
        self.composer.show_state(
            can_send=session is not None or self._host.is_loading,
            is_queued=self._sends_when_ready,
            is_replying=self.is_replying,
            sees_images=bool(session and session.info.sees_images),
        )
