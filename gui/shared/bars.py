"""Horizontal bars: progress, gauges and memory stacks."""

from collections.abc import Sequence

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QPainter, QPainterPath, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from gui.shared.theme import colors


class Bar(QWidget):
    def __init__(self, name: str, height: int = 6) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setFixedHeight(height)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.fractions: Sequence[float] = ()
        self._reserved = 0.0
        self._is_alarming = False

    def set_fraction(self, fraction: float | None, *, is_alarming: bool = False) -> None:
        self._is_alarming = is_alarming
        self.set_stack([round(fraction or 0, 3)])

    def set_stack(self, fractions: Sequence[float], reserved: float = 0) -> None:
        """Parts from the left in the theme's series colours, and a hatched part at the right."""
        if (fractions, reserved) != (self.fractions, self._reserved):
            self.fractions, self._reserved = fractions, reserved
            self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        width, height = self.width(), self.height()
        outline = QPainterPath()
        outline.addRoundedRect(QRectF(self.rect()), min(height / 2, 4), min(height / 2, 4))
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.fillPath(outline, QColor(colors().border))
            painter.setClipPath(outline)
            left = 0.0
            for fraction, color in zip(self.fractions, colors().series, strict=False):
                painter.fillRect(
                    QRectF(left, 0, width * fraction, height), QColor(colors().warning if self._is_alarming else color)
                )
                left += width * fraction
            hatching = QBrush(QColor(colors().muted), Qt.BrushStyle.BDiagPattern)
            painter.fillRect(QRectF(width * (1 - self._reserved), 0, width, height), hatching)
