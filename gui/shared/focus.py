"""Where the keyboard starts on a page."""

from PySide6.QtCore import QEvent, QObject
from PySide6.QtWidgets import QWidget


class _Handover(QObject):
    def __init__(self, container: QWidget, target: QWidget) -> None:
        super().__init__(container)
        self._target = target

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.FocusIn:
            self._target.setFocus()
        return False


def hand_focus_on(container: QWidget, target: QWidget) -> None:
    """Like a focus proxy, with which Tab would jump over everything that comes before the target."""
    container.installEventFilter(_Handover(container, target))
