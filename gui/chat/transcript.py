"""The conversation on screen."""

from dataclasses import replace

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication, QImage, QPixmap
from PySide6.QtWidgets import QFrame, QLabel, QWidget

from core.chat.message import Message
from core.chat.reply import ReplyDelta, usage_text
from core.engine.protocol import Image, Usage
from gui.chat.markdown import TextView
from gui.shared.theme import XS, L, M
from gui.shared.widgets import Button, Label, column, frame, row, scrolling

COLUMN_PIXELS = 800
_WAITING = "Reading the conversation…"


def centred(widget: QWidget) -> QFrame:
    widget.setMaximumWidth(COLUMN_PIXELS)
    layout = row(None, widget, None, spacing=0)
    layout.setStretch(1, 1000)
    return frame(layout)


def thumbnail(image: Image, height: int) -> QLabel:
    picture = QImage(image.rgb, image.width, image.height, 3 * image.width, QImage.Format.Format_RGB888)
    label = QLabel()
    scale = label.devicePixelRatio()
    bounds = round(3 * height * scale), round(height * scale)
    pixmap = QPixmap.fromImage(
        picture.scaled(*bounds, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation)
    )
    pixmap.setDevicePixelRatio(scale)
    label.setPixmap(pixmap)
    label.setAccessibleName("Attached image")
    return label


class QuestionView(QFrame):
    def __init__(self, message: Message) -> None:
        super().__init__()
        self.message = message
        self.setProperty("role", "bubble")
        text = TextView("Your message", is_markdown=False)
        text.show_text(message.text)
        images = [row(*(thumbnail(image, 96) for image in message.images), None)] if message.images else []
        self.setLayout(column(*images, text, margin=M))


class ReplyView(QFrame):
    def __init__(self, model_title: str) -> None:
        super().__init__()
        self.message = Message("assistant", "")
        self.toggle = Button("Reasoning", self._fold, "link", "caret-right")
        self.toggle.setCheckable(True)
        self.reasoning = TextView("Reasoning", is_markdown=False)
        self.text = TextView("Reply", is_markdown=True)
        self.footer = Label(_WAITING, "caption", wraps=True)
        self.copy = Button("", self._copy, "link", "copy", "Copy the reply")
        footer = row(self.footer, self.copy)
        footer.setStretch(0, 1)
        layout = column(
            Label(model_title, "kicker"), row(self.toggle, None), self.reasoning, self.text, footer, spacing=XS
        )
        layout.setContentsMargins(M, 0, M, 0)
        self.setLayout(layout)
        self.copy.hide()
        self.draw()

    def extend(self, delta: ReplyDelta) -> None:
        self.message = replace(
            self.message, text=self.message.text + delta.text, reasoning=self.message.reasoning + delta.reasoning
        )

    def conclude(self, usage: Usage | None, note: str) -> None:
        self.draw()
        self.footer.show_text(" · ".join(filter(None, [usage_text(usage) if usage else "", note])))
        self.copy.setVisible(bool(self.message.text))

    def draw(self) -> None:
        is_open = self.toggle.isChecked()
        self.toggle.setVisible(bool(self.message.reasoning))
        self.reasoning.setVisible(is_open)
        self.reasoning.show_text(self.message.reasoning if is_open else "")
        if self.message.reasoning or self.message.text:
            self.footer.setVisible(self.footer.text() != _WAITING)
        self.text.setVisible(bool(self.message.text))
        self.text.show_text(self.message.text)

    def _fold(self) -> None:
        self.toggle.relabel("Reasoning", "caret-down" if self.toggle.isChecked() else "caret-right")
        self.draw()

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self.message.text)


class Transcript(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.views: list[QuestionView | ReplyView] = []
        self._views = column(spacing=L)
        area = scrolling(column(centred(frame(self._views)), None, margin=L))
        self.setLayout(column(area))
        self._bar = area.verticalScrollBar()
        self._is_following = True
        self._bar.valueChanged.connect(self._note_position)
        self._bar.rangeChanged.connect(self._follow)

    @property
    def messages(self) -> list[Message]:
        return [view.message for view in self.views]

    def add(self, view: QuestionView | ReplyView) -> None:
        self.views.append(view)
        self._views.addWidget(view)
        self._is_following = True

    def truncate(self, count: int) -> None:
        while len(self.views) > count:
            view = self.views.pop()
            view.hide()
            view.deleteLater()

    def _note_position(self, value: int) -> None:
        self._is_following = value >= self._bar.maximum() - M

    def _follow(self) -> None:
        if self._is_following:
            self._bar.setValue(self._bar.maximum())
