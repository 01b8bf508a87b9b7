"""The look that Ridgeline's plots share."""

import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtGui import QFont

from gui.shared.theme import colors


class StillPlot(pg.PlotWidget):  # type: ignore[misc]
    """It neither pans nor zooms."""

    def __init__(self, name: str) -> None:
        super().__init__(enableMenu=False)
        self.setAccessibleName(name)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setMouseEnabled(x=False, y=False)
        self.hideButtons()
        self.setAntialiasing(True)
        self.small_font = QFont(self.font())
        self.small_font.setPixelSize(11)

    def style_axes(self, bottom_title: str, left_title: str, *, shows_values: bool) -> None:
        self.setBackground(colors().surface)
        for side, title in (("bottom", bottom_title), ("left", left_title)):
            axis = self.getAxis(side)
            axis.setPen(colors().border)
            axis.setTextPen(colors().muted)
            axis.setTickPen(colors().border)
            axis.setStyle(
                showValues=shows_values,
                tickFont=self.small_font,
                maxTickLevel=0,
                tickAlpha=150,
                hideOverlappingLabels=True,
            )
            axis.setTickDensity(1.6)
            axis.setGrid(255)
            axis.setZValue(-1000)
            axis.enableAutoSIPrefix(False)
            axis.setLabel(title, color=colors().muted, **{"font-size": "12px"})
