"""The operating system's packages that set-up needs: installed where that is allowed, named otherwise."""

import ctypes
import os
import shlex
import shutil
import subprocess
import sys
from typing import NamedTuple

from installers.console import SetupError, say


class Package(NamedTuple):
    """One package's name under each manager."""

    apt: str
    dnf: str
    pacman: str


INSTALL_COMMANDS = Package("apt-get install -y -qq", "dnf install -y", "pacman -S --needed --noconfirm")
QT_LIBRARIES = {
    "libEGL.so.1": Package("libegl1", "libglvnd-egl", "libglvnd"),
    "libGL.so.1": Package("libgl1", "libglvnd-glx", "libglvnd"),
    "libdbus-1.so.3": Package("libdbus-1-3", "dbus-libs", "dbus"),
    "libfontconfig.so.1": Package("libfontconfig1", "fontconfig", "fontconfig"),
    "libglib-2.0.so.0": Package("libglib2.0-0", "glib2", "glib2"),
    "libxkbcommon.so.0": Package("libxkbcommon0", "libxkbcommon", "libxkbcommon"),
}
QT_SCREEN_LIBRARIES = {
    "libX11-xcb.so.1": Package("libx11-xcb1", "libX11-xcb", "libx11"),
    "libxcb-cursor.so.0": Package("libxcb-cursor0", "xcb-util-cursor", "xcb-util-cursor"),
    "libxcb-icccm.so.4": Package("libxcb-icccm4", "xcb-util-wm", "xcb-util-wm"),
    "libxcb-keysyms.so.1": Package("libxcb-keysyms1", "xcb-util-keysyms", "xcb-util-keysyms"),
    "libxcb-randr.so.0": Package("libxcb-randr0", "libxcb", "libxcb"),
    "libxcb-shape.so.0": Package("libxcb-shape0", "libxcb", "libxcb"),
    "libxcb-sync.so.1": Package("libxcb-sync1", "libxcb", "libxcb"),
    "libxcb-xfixes.so.0": Package("libxcb-xfixes0", "libxcb", "libxcb"),
    "libxkbcommon-x11.so.0": Package("libxkbcommon-x11-0", "libxkbcommon-x11", "libxkbcommon-x11"),
}


def has_screen() -> bool:
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def ensure_qt_libraries(*, on_screen: bool) -> None:
    if sys.platform != "linux":
        return
    needed = QT_LIBRARIES | (QT_SCREEN_LIBRARIES if on_screen else {})
    if missing := {library: package for library, package in needed.items() if not _loads(library)}:
        _install(list(missing.values()), f"Qt needs {', '.join(missing)}")


def ensure_compiler() -> None:
    # On Windows, CMake finds Visual Studio without it being on the PATH.
    if sys.platform == "linux" and not (os.environ.get("CXX") or any(map(shutil.which, ("c++", "g++", "clang++")))):
        _install([Package("g++", "gcc-c++", "gcc")], "The engine needs a C++ compiler")


def install_venv_module() -> None:
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    _install([Package(f"python{version}-venv", "python3-pip", "python-pip")], "This Python lacks its venv module")


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _install(packages: list[Package], need: str) -> None:
    manager = next((index for index, line in enumerate(INSTALL_COMMANDS) if shutil.which(line.split()[0])), None)
    if manager is None:
        raise SetupError(f"{need}. Install that with your package manager, then run this again.")
    command = INSTALL_COMMANDS[manager].split() + sorted({package[manager] for package in packages})
    sudo = [] if sys.platform != "win32" and os.geteuid() == 0 else ["sudo"]
    by_hand = SetupError(f"{need}. Run this, then try again:\n  {shlex.join(sudo + command)}")
    if sudo and not (shutil.which("sudo") and sys.stdin.isatty()):
        raise by_hand
    say(f"{need}. Running: {shlex.join(sudo + command)}")
    if command[0] == "apt-get":
        subprocess.call([*sudo, "apt-get", "update", "-qq"], stdout=sys.stderr)
    if subprocess.call(sudo + command, stdout=sys.stderr):
        raise by_hand
