"""The conversation on screen. Only its end is built at first; earlier messages come as the reader scrolls up."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QFrame, QWidget

from core.chat.conversation import Conversation
from core.chat.message import Message
from gui.chat.messages import MessageView, QuestionView, ReplyView
from gui.shared.theme import L, M
from gui.shared.widgets import Label, column, frame, row, scrolling

COLUMN_PIXELS = 800
MOST_VIEWS_WHILE_FOLLOWING = 24
_MOST_VIEWS_ADDED_AT_ONCE = 4


def centred(widget: QWidget) -> QFrame:
    widget.setMaximumWidth(COLUMN_PIXELS)
    layout = row(None, widget, None, spacing=0)
    layout.setStretch(1, 1000)
    return frame(layout)


class Transcript(QWidget):
    redone = Signal(Message)
    version_chosen = Signal(Message)

    def __init__(self) -> None:
        super().__init__()
        self.views: list[MessageView] = []
        self.messages: list[Message] = []
        self._conversation = Conversation()
        self._first = 0
        self._is_following = True
        self._anchor: tuple[MessageView, int] | None = None
        self._views = column(spacing=M)
        self.waiting = Label(role="muted")
        self.waiting.setContentsMargins(M, 0, 0, 0)
        area = scrolling(column(centred(frame(column(self._views, self.waiting))), None, margin=L))
        area.setAccessibleName("Conversation")
        area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setLayout(column(area))
        self.bar = area.verticalScrollBar()
        self.bar.actionTriggered.connect(self._note_position)
        self.bar.valueChanged.connect(self._note_position)
        self.bar.rangeChanged.connect(self._keep_position)
        self._filling = QTimer(self, singleShot=True, interval=1)
        self._filling.timeout.connect(self._add_earlier)

    @property
    def is_filling(self) -> bool:
        return self._filling.isActive()

    def follow(self) -> None:
        self._is_following = True
        self._keep_position()

    def show_messages(self, conversation: Conversation, messages: list[Message], *, is_live: bool) -> None:
        """With `is_live`, the last one is still being written."""
        kept = 0
        for view, message in zip(self.views, messages[self._first :], strict=False):
            if view.message.id != message.id:
                break
            kept += 1
        if (
            not 0 <= len(messages) - self._first - kept <= _MOST_VIEWS_ADDED_AT_ONCE
            or conversation is not self._conversation
        ):
            kept, self._first, self._is_following = 0, max(len(messages) - 1, 0), True
        self._conversation, self.messages = conversation, messages
        while len(self.views) > kept:
            self._remove(-1)
        for message in messages[self._first + kept :]:
            self._insert(len(self.views), message)
        for view, message in zip(self.views, messages[self._first :], strict=True):
            view.show_message(message, is_live=is_live and message is messages[-1])
        while self._is_following and len(self.views) > MOST_VIEWS_WHILE_FOLLOWING:
            self._remove(0)
            self._first += 1
        if kept < len(self.views):
            self._filling.start()

    def _add_earlier(self) -> None:
        if (
            self._first
            and self.bar.value() < self.height()
            and not (self._is_following and len(self.views) >= MOST_VIEWS_WHILE_FOLLOWING)
        ):
            self._first -= 1
            self._insert(0, self.messages[self._first]).show_message(self.messages[self._first], is_live=False)
            self._filling.start()

    def _insert(self, index: int, message: Message) -> MessageView:
        versions = self._conversation.versions_of(message)
        view = (QuestionView if message.role == "user" else ReplyView)(message, versions)
        view.redone.connect(self.redone)
        view.version_chosen.connect(self.version_chosen)
        self.views.insert(index, view)
        self._views.insertWidget(index, view)
        return view

    def _remove(self, index: int) -> None:
        view = self.views.pop(index)
        if self._anchor and self._anchor[0] is view:
            self._anchor = None
        view.hide()
        view.deleteLater()

    def _note_position(self) -> None:
        position = self.bar.sliderPosition()
        self._is_following = position >= self.bar.maximum() - M
        top = next((view for view in self.views if view.isVisible() and view.geometry().bottom() > position), None)
        self._anchor = (top, position - top.y()) if top else None
        if self._first and position < self.height():
            self._filling.start()

    def _keep_position(self) -> None:
        """Growth above the reader must not move what they are reading."""
        if self._is_following:
            self.bar.setValue(self.bar.maximum())
        elif self._anchor:
            self.bar.setValue(self._anchor[0].y() + self._anchor[1])
