"""Shows files in the system's file manager."""

import subprocess
import sys
from pathlib import Path

from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices

from core.errors import RidgelineError


def reveal(path: Path) -> None:
    if sys.platform == "win32":
        subprocess.Popen(["explorer", "/select,", str(path)])
    else:
        open_folder(path.parent)


def open_folder(folder: Path) -> None:
    if not QDesktopServices.openUrl(QUrl.fromLocalFile(folder)):
        raise RidgelineError(f"No file manager would open {folder}.")


def breakable(path: str) -> str:
    """A label wraps only between words, and a path may have none."""
    return "\N{ZERO WIDTH SPACE}".join(path)
