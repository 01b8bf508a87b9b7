from collections.abc import Callable

from PySide6.QtCore import QTimer
from PySide6.QtGui import QGuiApplication

from gui.shared.widgets import Button

CONFIRMATION_MS = 1200


class CopyButton(Button):
    def __init__(self, tip: str, text_to_copy: Callable[[], str]) -> None:
        super().__init__("", self._copy, "link", "copy", tip)
        self._text_to_copy = text_to_copy

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self._text_to_copy())
        self.relabel("", "check")
        QTimer.singleShot(CONFIRMATION_MS, self, lambda: self.relabel("", "copy"))
