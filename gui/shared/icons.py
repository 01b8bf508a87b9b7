"""Phosphor icons. Only the font is taken from QtAwesome: importing it would load eleven more."""

import importlib.util
import json
from functools import cache
from pathlib import Path

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QColor, QFont, QFontDatabase, QIcon, QPainter, QPixmap

import resources
from gui.shared.theme import colors

_PIXELS = 72


def application_icon() -> QIcon:
    return QIcon(str(resources.FOLDER / "icons" / "ridgeline.svg"))


def icon(name: str, color: str, checked_color: str | None = None, aspect: float = 1) -> QIcon:
    """An aspect over 1 leaves a margin to the right."""
    drawn = QIcon(_glyph(name, color, aspect))
    drawn.addPixmap(_glyph(name, colors().faint, aspect), QIcon.Mode.Disabled)
    if checked_color:
        drawn.addPixmap(_glyph(name, checked_color, aspect), state=QIcon.State.On)
    return drawn


@cache
def _font() -> tuple[str, dict[str, str]]:
    package = importlib.util.find_spec("qtawesome")
    assert package
    assert package.origin
    folder = Path(package.origin).with_name("fonts")
    font_id = QFontDatabase.addApplicationFont(str(next(folder.glob("phosphor*.ttf"))))
    return QFontDatabase.applicationFontFamilies(font_id)[0], json.loads(
        next(folder.glob("phosphor*.json")).read_bytes()
    )


@cache
def _glyph(name: str, color: str, aspect: float) -> QPixmap:
    family, code_points = _font()
    font = QFont(family)
    font.setPixelSize(_PIXELS)
    pixmap = QPixmap(round(_PIXELS * aspect), _PIXELS)
    pixmap.fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        painter.setFont(font)
        painter.setPen(QColor(color))
        painter.drawText(QRect(0, 0, _PIXELS, _PIXELS), Qt.AlignmentFlag.AlignCenter, chr(int(code_points[name], 16)))
    return pixmap
