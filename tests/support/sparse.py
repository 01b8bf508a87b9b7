"""Large files that take no room on the disk."""

import sys
from pathlib import Path

FSCTL_SET_SPARSE = 0x900C4


def grow(path: Path, size_bytes: int) -> None:
    """Not by `truncate`, which on Windows writes out every zero."""
    path.touch()
    if path.stat().st_size >= size_bytes:
        return
    with path.open("r+b") as file:
        if sys.platform == "win32":
            _allow_holes(file.fileno())
        file.seek(size_bytes - 1)
        file.write(b"\0")


def _allow_holes(descriptor: int) -> None:
    import msvcrt
    from ctypes import byref, windll, wintypes

    handle = wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))
    windll.kernel32.DeviceIoControl(handle, FSCTL_SET_SPARSE, None, 0, None, 0, byref(wintypes.DWORD()), None)
