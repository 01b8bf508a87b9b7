"""Asks before something that is slow or cannot be undone."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from gui.shared.theme import XL, M
from gui.shared.widgets import Button, Label, column, row


class Confirmation(QDialog):
    """Opens at once. Enter and Esc both decline."""

    def __init__(self, parent: QWidget, question: str, text: str, verb: str, action: Callable[[], object]) -> None:
        super().__init__(parent)
        self.setWindowTitle(verb)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(480)
        self.text = Label(text, wraps=True)
        decline = Button("Cancel", self.reject)
        buttons = row(None, decline, Button(verb, self.accept, "primary"))
        self.setLayout(column(Label(question, "title", wraps=True), self.text, buttons, spacing=M, margin=XL))
        decline.setDefault(True)
        self.accepted.connect(action)
        self.open()
        decline.setFocus()
