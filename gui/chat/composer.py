"""Where a message is written."""

from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QFileDialog, QFrame, QPlainTextEdit

from core.chat.message import Message
from core.engine.protocol import Image
from core.jobs import wait_for
from gui.chat.transcript import thumbnail
from gui.shared.tasks import Task
from gui.shared.theme import XS, S
from gui.shared.widgets import Button, clear, column, row

MOST_LINES_SHOWN = 8


class _Editor(QPlainTextEdit):
    submitted = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "clear")
        self.setAccessibleName("Message")
        self.setPlaceholderText("Write a message")
        self.setTabChangesFocus(True)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._fit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if (
            event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
            and not event.modifiers() & Qt.KeyboardModifier.ShiftModifier
        ):
            self.submitted.emit()
        else:
            super().keyPressEvent(event)

    def _fit(self) -> None:
        # This document counts its height in lines.
        lines = min(max(int(self.document().size().height()), 1), MOST_LINES_SHOWN)
        self.setFixedHeight(lines * self.fontMetrics().lineSpacing() + 20)


class Composer(QFrame):
    submitted = Signal()
    stopped = Signal()
    failed = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "panel")
        self._images: tuple[Image, ...] = ()
        self.editor = _Editor()
        self.editor.submitted.connect(self.submitted)
        self.attach = Button("", self._browse, "link", "image", "Attach an image")
        self.send = Button(
            "Send", self.submitted.emit, "primary", "paper-plane-right", "Enter sends; Shift+Enter starts a new line"
        )
        self.stop = Button("Stop", self.stopped.emit, "primary", "stop-fill", "Stop the reply (Esc)")
        self._thumbnails = row()
        line = row(self.attach, self.editor, self.send, self.stop, spacing=XS)
        self.setLayout(column(row(self._thumbnails, None), line, spacing=0, margin=S))
        self.setFocusProxy(self.editor)

    @property
    def draft(self) -> Message:
        return Message("user", self.editor.toPlainText().strip(), images=self._images)

    def set_draft(self, message: Message) -> None:
        self.editor.setPlainText(message.text)
        self._show_images(message.images)

    def show_state(self, *, can_send: bool, is_queued: bool, is_replying: bool, sees_images: bool) -> None:
        self.send.setVisible(not is_replying)
        self.send.setEnabled(can_send and not is_queued)
        self.send.setText("Sends when ready" if is_queued else "Send")
        self.stop.setVisible(is_replying)
        self.attach.setVisible(sees_images)

    def attach_file(self, path: Path) -> None:
        task = Task(wait_for(lambda: _read_image(path)))
        task.done.connect(self._add_image)
        task.failed.connect(self.failed)

    def _browse(self) -> None:
        names, _ = QFileDialog.getOpenFileNames(
            self, "Attach images", filter="Images (*.png *.jpg *.jpeg *.webp *.gif *.bmp)"
        )
        for name in names:
            self.attach_file(Path(name))

    def _add_image(self, image: Image) -> None:
        self._show_images((*self._images, image))

    def _show_images(self, images: tuple[Image, ...]) -> None:
        self._images = images
        clear(self._thumbnails)
        for image in images:
            self._thumbnails.addWidget(thumbnail(image, 48))
        if images:
            self._thumbnails.addWidget(Button("Remove", lambda: self._show_images(()), "link"))


def _read_image(path: Path) -> Image:
    from core.chat.images import read_image  # Pillow is not needed at launch.

    return read_image(path)
