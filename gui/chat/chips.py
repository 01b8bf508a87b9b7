"""An attachment on screen."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage, QPixmap
from PySide6.QtWidgets import QFrame, QLabel, QWidget

from core.chat.message import Attachment
from core.jobs import wait_for
from gui.shared import icons
from gui.shared.tasks import Task
from gui.shared.theme import XS, S, colors
from gui.shared.widgets import ElidedLabel, column, row

CHIP_PIXELS = 244
CHIP_HEIGHT_PIXELS = 52
_ICON_PIXELS = 22


class Thumbnail(QLabel):
    """Decodes its picture off the GUI thread."""

    def __init__(self, png: bytes, name: str, width: int, height: int) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setFixedHeight(height)
        bounds = round(width * self.devicePixelRatio()), round(height * self.devicePixelRatio())
        manner = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
        Task(wait_for(lambda: QImage.fromData(png).scaled(*bounds, *manner))).done.connect(self._show)

    def _show(self, picture: QImage) -> None:
        pixmap = QPixmap.fromImage(picture)
        pixmap.setDevicePixelRatio(self.devicePixelRatio())
        self.setPixmap(pixmap)


class Chip(QFrame):
    def __init__(self, attachment: Attachment, *buttons: QWidget) -> None:
        super().__init__()
        self.setProperty("role", "chip")
        self.setFixedSize(CHIP_PIXELS, CHIP_HEIGHT_PIXELS)
        if attachment.pictures:
            side = CHIP_HEIGHT_PIXELS - 2 * S
            picture: QLabel = Thumbnail(attachment.pictures[0], attachment.name, side, side)
        else:
            picture = QLabel()
            picture.setPixmap(icons.icon("file-text", colors().accent).pixmap(_ICON_PIXELS))
        self.caption = ElidedLabel(attachment.note or "attached", "caption")
        words = column(None, ElidedLabel(attachment.name), self.caption, None, spacing=0)
        layout = row(picture, words, row(*buttons, spacing=0))
        layout.setContentsMargins(S, XS, XS, XS)
        layout.setStretch(1, 1)
        self.setLayout(layout)
