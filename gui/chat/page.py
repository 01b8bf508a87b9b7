"""Joins the list, the transcript and the editor to the loaded model."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QGuiApplication, QKeySequence, QShortcut
from PySide6.QtWidgets import QMessageBox, QStackedWidget, QWidget

from core.chat.conversation import Chat, Conversation
from core.chat.message import Message
from core.engine.protocol import Usage
from core.errors import ContextFullError, RidgelineError
from core.jobs import Job
from core.planning.planner import Plan
from core.running import full_context
from core.running.session import Session
from gui.chat.banners import Banners
from gui.chat.chats import Chats
from gui.chat.composer import Composer, attachable_files
from gui.chat.header import Header
from gui.chat.sidebar import Sidebar
from gui.chat.transcript import Transcript, centred
from gui.chat.turn import Turn
from gui.chat.welcome import Welcome
from gui.shared.host import ModelHost
from gui.shared.notice import Notice
from gui.shared.tasks import Task
from gui.shared.theme import L, M
from gui.shared.widgets import Button, Label, column, frame, row

DRAFT_DELAY_MS = 300


class ChatPage(QWidget):
    usage_changed = Signal(object)
    reply_ended = Signal()

    def __init__(self, host: ModelHost) -> None:
        super().__init__()
        self._host = host
        self._turn: Turn | None = None
        self._when_ready: Callable[[], None] | None = None
        self._editing: tuple[Message, Message] | None = None
        """The question being edited, and the draft that made way for it."""
        self.chats = Chats(self)
        self.sidebar = Sidebar(self.chats)
        self.header = Header(host, self.chats, self.sidebar)
        self.welcome = Welcome(host)
        self.transcript = Transcript()
        self.banners = Banners(host, self.chats)
        self.notice = Notice()
        self.composer = Composer(host)
        self._body = QStackedWidget()
        self._body.addWidget(self.welcome)
        self._body.addWidget(self.transcript)
        self.left_out = Label(role="caption")
        bring_back = Button("Bring them back", lambda: self.chats.change(self._chat, left_out=0), "link")
        self._left_out = frame(row(self.left_out, bring_back, None))
        editing = Label("Editing a message. The version that you had is kept.", "caption")
        self._editing_note = frame(row(editing, Button("Cancel", self._stop_editing, "link"), None))
        foot = column(self.banners, self.notice, self._left_out, self._editing_note, self.composer)
        main = column(self.header, self._body, centred(frame(foot)))
        main.setContentsMargins(L, M, L, M)
        main.setStretchFactor(self._body, 1)
        self.setLayout(row(self.sidebar, main, spacing=0))
        self.setFocusProxy(self.composer)
        self.setAcceptDrops(True)
        self._draft_timer = QTimer(self, singleShot=True, interval=DRAFT_DELAY_MS)
        self._connect()
        self._add_shortcuts()
        self._draw()

    @property
    def is_replying(self) -> bool:
        return self._turn is not None

    @property
    def _chat(self) -> Chat:
        return self.chats.current.chat

    def send(self) -> None:
        if self.is_replying or (self.composer.draft.is_empty and not self.composer.tray.is_reading):
            return
        if self._is_ready:
            parent_id = self._editing[0].parent_id if self._editing else self._chat.leaf_id
            self._keep_draft(at_once=True)
            self._ask(replace(self.composer.draft, parent_id=parent_id))
        elif self._host.session or self._host.is_loading:
            self._when_ready = self.send
            self._draw()

    def stop(self) -> None:
        if self._turn:
            self._turn.stop()
        else:
            self._when_ready = None
            self._stop_editing()

    def may_close(self) -> bool:
        """Save what can be saved, and ask before the rest is lost."""
        self._keep_draft()
        self.chats.archive.flush()
        if not (self.chats.archive.trouble and self.chats.archive.has_unsaved):
            return True
        question = "Some chats could not be saved, and will be lost unless you export them first. Close anyway?"
        return QMessageBox.question(self, "Unsaved chats", question) == QMessageBox.StandardButton.Yes

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        dropped = event.mimeData()
        has_files = any(address.isLocalFile() for address in dropped.urls())
        # Never a move, after which the file manager would delete the file.
        event.setDropAction(Qt.DropAction.CopyAction)
        event.setAccepted(bool(attachable_files(dropped)) if has_files else dropped.hasImage() or dropped.hasText())

    def dropEvent(self, event: QDropEvent) -> None:
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()
        self.composer.take(event.mimeData())
        self.composer.setFocus()

    def _connect(self) -> None:
        self.composer.submitted.connect(self.send)
        self.composer.stopped.connect(self.stop)
        self.composer.changed.connect(self._draft_changed)
        self.composer.tray.failed.connect(self._attaching_failed)
        self.composer.editor.went_back.connect(partial(self._redo_last, "user"))
        self._draft_timer.timeout.connect(partial(self._keep_draft, at_once=True))
        self.banners.choosing.connect(self.welcome.choosing)
        self.banners.ordered.connect(self.welcome.ordered)
        self.welcome.suggested.connect(self._send_text)
        self.transcript.redone.connect(self._redo)
        self.transcript.version_chosen.connect(self._show_version)
        self.sidebar.deleting.connect(self._delete)
        self.sidebar.new_chat.clicked.connect(lambda: self.composer.setFocus())
        self.chats.leaving.connect(self._keep_draft)
        self.chats.opened.connect(self._show_chat)
        self.chats.changed.connect(self._draw)
        self.chats.noticed.connect(self._report)
        self._host.changed.connect(self._go_on_if_ready)
        self._host.changed.connect(self._draw)

    def _add_shortcuts(self) -> None:
        shortcuts: dict[str, Callable[[], object]] = {
            "Esc": self.stop,
            "Ctrl+N": self.sidebar.new_chat.click,
            "Ctrl+F": self.sidebar.search.setFocus,
            "Ctrl+R": partial(self._redo_last, "assistant"),
            "Ctrl+Shift+C": self._copy_last,
            "Ctrl+PgUp": partial(self.sidebar.step, -1),
            "Ctrl+PgDown": partial(self.sidebar.step, 1),
            "F2": lambda: self.sidebar.rename(self._chat),
        }
        for keys, action in shortcuts.items():
            QShortcut(QKeySequence(keys), self).activated.connect(action)

    # The draft

    @property
    def _is_ready(self) -> bool:
        return self._host.session is not None and not self.composer.tray.is_reading

    def _draft_changed(self) -> None:
        if not self._draft_timer.isActive():
            self._draft_timer.start()
        self._go_on_if_ready()

    def _go_on_if_ready(self) -> None:
        if self._when_ready and (self._is_ready or not (self._host.session or self._host.is_loading)):
            action, self._when_ready = self._when_ready, None
            action()
            self._draw()

    def _keep_draft(self, *, at_once: bool = False) -> None:
        if (at_once or self._draft_timer.isActive()) and not self._editing:
            self.chats.keep_draft(self.composer.draft)
        self._draft_timer.stop()

    def _show_draft(self, draft: Message | None) -> None:
        self.composer.set_draft(draft)
        self._draft_timer.stop()

    def _attaching_failed(self, error: RidgelineError) -> None:
        self._when_ready = None
        self._report(error)
        self._draw()

    def _send_text(self, text: str) -> None:
        self.composer.editor.setPlainText(text)
        self.send()

    def _stop_editing(self) -> None:
        if self._editing:
            self._show_draft(self._editing[1])
            self._editing = None
        self._draw()

    # Turns

    def _ask(self, question: Message) -> None:
        session, conversation = self._host.session, self.chats.current
        if not session or self._turn:
            return
        if self._chat.left_out > len(conversation.branch_to(question.parent_id)):
            self.chats.change(self._chat, left_out=0)
        self.notice.hide()
        # The draft stays in the editor until the engine takes it, so a refusal loses nothing.
        is_from_editor = question.id not in conversation.messages
        self.composer.editor.setReadOnly(is_from_editor)
        self.banners.slowdown.hide()
        self._turn = turn = Turn(session, self.chats.archive, conversation, question)
        self.chats.live = conversation
        turn.taken.connect(partial(self._taken, conversation, is_from_editor))
        turn.grew.connect(self._draw_transcript)
        turn.slowed.connect(lambda slowdown: self.banners.show_slowdown(slowdown, self.stop))
        turn.ended.connect(self._ended)
        self._draw()
        self.transcript.follow()

    def _taken(self, conversation: Conversation, is_from_editor: bool) -> None:
        self.composer.editor.setReadOnly(False)
        if is_from_editor and conversation is not self.chats.current:
            self.chats.archive.keep_draft(conversation.chat.id, Message("user", ""))
        elif is_from_editor and self._editing:
            self._stop_editing()
        elif is_from_editor:
            self._show_draft(None)
            self._keep_draft(at_once=True)
        self.chats.search()

    def _ended(self) -> None:
        turn, self._turn, self.chats.live = self._turn, None, None
        assert turn
        turn.deleteLater()
        self.composer.editor.setReadOnly(False)
        self._host.check_engine()
        self._draw()
        if isinstance(turn.error, ContextFullError) or (turn.reply and turn.reply.ending == "context_full"):
            self._offer_room(turn)
        elif turn.error and self._host.session:
            self._report(turn.error)
        self.reply_ended.emit()

    def _redo(self, message: Message) -> None:
        if self.is_replying or (message.role == "assistant" and not self._host.session):
            self._report(RidgelineError("Stop the reply first." if self.is_replying else "Load a model first."))
        elif message.role == "assistant":
            self._ask(self.chats.current.messages[message.parent_id or ""])
        else:
            self._keep_draft()
            self._editing = message, self._editing[1] if self._editing else self.composer.draft
            self._show_draft(message)
            self.composer.setFocus()
            self._draw()

    def _redo_last(self, role: str) -> None:
        if said := [message for message in self.transcript.messages if message.role == role]:
            self._redo(said[-1])

    def _copy_last(self) -> None:
        if self.transcript.messages:
            QGuiApplication.clipboard().setText(self.transcript.messages[-1].text)

    def _show_version(self, message: Message) -> None:
        if self.chats.current is not self.chats.live:
            self.chats.change(self._chat, leaf_id=self.chats.current.newest_leaf_under(message).id)

    def _offer_room(self, turn: Turn) -> None:
        session, conversation = self._host.session, turn.conversation
        if not session:
            return
        again = partial(self._ask, turn.question) if turn.question.id in conversation.messages else self.send

        def enlarge(plan: Plan) -> None:
            self.notice.hide()
            self._host.adjust({"ctx_size": plan.settings.ctx_size})
            self._when_ready = again
            self._draw()

        def leave_out(count: int) -> None:
            self.chats.change(conversation.chat, left_out=count)
            again()

        def offer(ways: tuple[Plan | None, int | None]) -> None:
            larger, count = ways
            steps: dict[str, Callable[[], object]] = {}
            if larger and conversation is self.chats.current:
                steps[f"Enlarge it to {larger.settings.slot_context:,}"] = partial(enlarge, larger)
            if count and conversation is self.chats.current:
                steps["Leave out the oldest"] = partial(leave_out, count)
            reason = f"{turn.error or 'The context filled up in the middle of the reply.'}"
            advice = "" if steps else " There is no room for a larger one: send less, or choose a smaller model."
            self.notice.report(RidgelineError(reason + advice), steps or {"Dismiss": self.notice.hide})

        task = Task(_ways_to_room(session, conversation, turn.question))
        task.done.connect(offer)
        task.failed.connect(self._report)

    # Chats

    def _delete(self, chat: Chat) -> None:
        def undo() -> None:
            self.chats.change(chat, deleted_s=None)
            self.chats.open(chat)
            self.notice.hide()

        if self._turn and self._turn.conversation.chat.id == chat.id:
            self._turn.stop()
        self.chats.change(chat, deleted_s=time.time())
        if chat.id == self._chat.id:
            self.chats.open_new()
        self.notice.report(RidgelineError(f"Deleted “{chat.title}”."), {"Undo": undo, "Dismiss": self.notice.hide})

    def _show_chat(self, draft: Message | None) -> None:
        self._editing = self._when_ready = None
        self._show_draft(draft)
        self.notice.hide()
        self._draw()

    def _report(self, error: RidgelineError) -> None:
        self.notice.report(error, {"Dismiss": self.notice.hide})

    def _draw(self) -> None:
        self._draw_transcript()
        self._body.setCurrentWidget(self.transcript if self.transcript.messages else self.welcome)
        self._editing_note.setVisible(self._editing is not None)
        self._left_out.setVisible(self._chat.left_out > 0)
        self.left_out.setText(f"The model is not given the oldest {self._chat.left_out} messages.")
        self.composer.show_state(
            can_send=self._host.session is not None or self._host.is_loading,
            is_queued=self._when_ready is not None,
            is_replying=self.is_replying,
        )

    def _draw_transcript(self) -> None:
        conversation, turn = self.chats.current, self._turn
        live = turn if turn and turn.conversation is conversation else None
        messages = live.messages if live else conversation.branch()
        self.transcript.show_messages(conversation, messages, is_live=live is not None)
        reply = turn.reply if turn else messages[-1] if messages else None
        usage = reply.usage if reply and (turn or self._host.session or self._host.error) else None
        self.transcript.waiting.show_text(_waiting_text(usage) if live and messages[-1] is live.question else "")
        self.usage_changed.emit(usage)


def _waiting_text(usage: Usage | None) -> str:
    if usage and usage.cached_tokens < usage.read_tokens < usage.prompt_tokens:
        return f"Reading the conversation… {100 * usage.read_tokens // usage.prompt_tokens} %"
    return "Reading the conversation…"


def _ways_to_room(
    session: Session, conversation: Conversation, question: Message
) -> Job[tuple[Plan | None, int | None]]:
    larger = yield from full_context.larger_plan(session, conversation, question)
    return larger, (yield from full_context.oldest_to_leave_out(session, conversation, question))
