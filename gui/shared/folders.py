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


def label_text(path: Path) -> str:
    """Short, and free to break anywhere: a label wraps only between words."""
    is_shortened = sys.platform != "win32" and path.is_relative_to(Path.home())
    return "\N{ZERO WIDTH SPACE}".join(str("~" / path.relative_to(Path.home()) if is_shortened else path))
