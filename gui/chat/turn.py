"""The reply under way."""

from PySide6.QtCore import QObject, Signal

from core.chat.archive import Archive
from core.chat.conversation import Conversation
from core.chat.message import Message
from core.chat.reply import ReplySoFar
from core.errors import RidgelineError
from core.jobs import Job
from core.lab.watch import Slowdown, watched
from core.running import turns
from core.running.session import Session
from gui.chat.pacer import Pacer
from gui.shared.tasks import Task


class Turn(QObject):
    taken = Signal()
    """The engine has the question, and so does the archive."""
    refused = Signal()
    grew = Signal()
    slowed = Signal(Slowdown)
    ended = Signal()

    def __init__(self, session: Session, archive: Archive, conversation: Conversation, question: Message) -> None:
        super().__init__()
        self.conversation = conversation
        self.question = question
        self.reply: Message | None = None
        self.error: RidgelineError | None = None
        self._pacer = Pacer(self, is_contended=session.takes_every_core)
        self._pacer.due.connect(self.grew)
        self._task = Task(_ask(session, archive, conversation, question))
        self._task.progressed.connect(self._grow)
        self._task.failed.connect(self._fail)
        self._task.ended.connect(self._end)

    @property
    def messages(self) -> list[Message]:
        said = [self.reply] if self.reply and not self.reply.is_empty else []
        return [*self.conversation.branch_to(self.question.parent_id), self.question, *said]

    def stop(self) -> None:
        self._task.cancel()

    def _grow(self, event: ReplySoFar | Slowdown) -> None:
        if isinstance(event, Slowdown):
            self.slowed.emit(event)
            return
        is_first, self.reply = self.reply is None, event.message
        if is_first:
            self.taken.emit()
        self._pacer.ask()

    def _fail(self, error: RidgelineError) -> None:
        self.error = error

    def _end(self) -> None:
        self._pacer.end()
        if self.reply:
            self.reply = self.conversation.messages[self.reply.id]
        else:  # A Stop can overtake the first event.
            (self.taken if self.question.id in self.conversation.messages else self.refused).emit()
        self.ended.emit()


def _ask(session: Session, archive: Archive, conversation: Conversation, question: Message) -> Job[None]:
    thinking = turns.thinking_of(conversation.chat, by_default=session.thinks_at_first)
    reply = yield from watched(session, turns.ask(session, archive, conversation, question, thinking))
    turns.read_ahead(session, conversation, reply, thinking)
