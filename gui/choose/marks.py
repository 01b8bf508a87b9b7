"""How a file is drawn on the chart. Shape and fill say as much as colour does."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pyqtgraph as pg
from pyqtgraph.graphicsItems.ScatterPlotItem import drawSymbol
from PySide6.QtCore import Qt
from PySide6.QtGui import QBrush, QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from core.models.catalogue import QUALITY_CREDIT
from core.planning.planner import Plan
from core.planning.speed import SPEED_CREDIT
from gui.shared.theme import XS, M, colors

DIAMOND_SCALE = math.sqrt(math.pi / 2)
"""Gives a diamond the area of a circle."""
STAR_PIXELS = 16
_SYMBOL_PIXELS = 11


class Mark(NamedTuple):
    symbol: str
    pen: QPen
    brush: QBrush


def mark_of(plan: Plan, is_on_frontier: bool) -> Mark:
    if not plan.fits:
        return _cross()
    return _bubble(is_on_frontier, is_split=plan.site == "mixed", is_hollow=plan.quality_basis == "estimated")


def ring() -> Mark:
    return Mark("o", pg.mkPen(colors().text, width=1.2), pg.mkBrush(None))


def star() -> Mark:
    return Mark("star", pg.mkPen(colors().surface, width=1), pg.mkBrush(colors().text))


def credit_for(plans: Sequence[Plan], study: str | None) -> str:
    if not plans:
        return ""
    is_published = any(plan.quality_basis == "published" for plan in plans)
    quality = QUALITY_CREDIT if is_published else "Quality is estimated from bits per weight."
    speed = SPEED_CREDIT if any(plan.speed.basis == "published" for plan in plans) else ""
    return " ".join(
        filter(None, ["Area is file size.", f"{study}: lower is closer to the original." if study else quality, speed])
    )


def _bubble(is_on_frontier: bool, *, is_split: bool = False, is_hollow: bool = False) -> Mark:
    color = QColor(colors().accent if is_on_frontier else colors().faint)
    pen = pg.mkPen(color, width=2) if is_hollow else pg.mkPen(colors().surface, width=1)
    return Mark("d" if is_split else "o", pen, pg.mkBrush(colors().surface if is_hollow else color))


def _cross() -> Mark:
    color = QColor(colors().danger)
    color.setAlphaF(0.6)
    return Mark("x", pg.mkPen(None), pg.mkBrush(color))


class Legend(QWidget):
    """Explains the marks that are on the chart now."""

    def __init__(self) -> None:
        super().__init__()
        self._entries: dict[str, Mark] = {}
        self.setMinimumHeight(24)

    def describe(self, plans: Sequence[Plan]) -> None:
        self._entries = {"Recommended": star(), "Frontier": _bubble(True), "Beaten": _bubble(False)} if plans else {}
        if any(plan.fits and plan.site == "mixed" for plan in plans):
            self._entries["Partly on CPU"] = _bubble(False, is_split=True)
        if any(plan.quality_basis == "estimated" for plan in plans):
            self._entries["Estimated quality"] = _bubble(False, is_hollow=True)
        if not all(plan.fits for plan in plans):
            self._entries["Does not fit"] = _cross()
        self.setAccessibleName(f"Legend: {', '.join(self._entries)}")
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            font = painter.font()
            font.setPixelSize(12)
            painter.setFont(font)
            left = XS
            for text, mark in self._entries.items():
                painter.save()
                painter.translate(left + _SYMBOL_PIXELS / 2, self.height() / 2)
                drawSymbol(
                    painter, mark.symbol, STAR_PIXELS if mark.symbol == "star" else _SYMBOL_PIXELS, mark.pen, mark.brush
                )
                painter.restore()
                left += _SYMBOL_PIXELS + XS + 2
                painter.setPen(QColor(colors().muted))
                painter.drawText(self.rect().adjusted(left, 0, 0, 0), Qt.AlignmentFlag.AlignVCenter, text)
                left += painter.fontMetrics().horizontalAdvance(text) + M
