"""An error, shown where it happened, with what to do next."""

from collections.abc import Callable, Mapping

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QFrame

from core.errors import RidgelineError
from gui.shared.theme import M, S
from gui.shared.widgets import Button, Label, clear, column, row


class Notice(QFrame):
    def __init__(self, *, is_narrow: bool = False) -> None:
        super().__init__()
        self.setProperty("role", "notice")
        self.message = Label(wraps=True)
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._buttons = row()
        layout = (
            column(self.message, row(self._buttons, None)) if is_narrow else row(self.message, self._buttons, spacing=M)
        )
        layout.setContentsMargins(M, S, S, S)
        layout.setStretch(0, 1)
        self.setLayout(layout)
        self.hide()

    def tell(self, error: RidgelineError) -> None:
        self.report(error, {"Dismiss": self.hide})

    def report(self, error: RidgelineError, steps: Mapping[str, Callable[[], object]] = {}) -> None:
        self.message.setText(error.message)
        clear(self._buttons)
        for text, action in steps.items():
            self._buttons.addWidget(Button(text, action))
        if error.details:
            report = f"{error.message}\n\n{error.details}"
            self._buttons.addWidget(Button("Copy details", lambda: QGuiApplication.clipboard().setText(report)))
        self.show()
