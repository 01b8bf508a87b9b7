"""A request's stop switch, which native code can read without waiting for Python."""

import ctypes
import sys

READ_SWITCH = ctypes.cast(ctypes.CDLL("msvcrt" if sys.platform == "win32" else None).strlen, ctypes.c_void_p)
"""As a C callback. ggml asks after every operation, and a Python one would slow each token."""


class Cancellation:
    def __init__(self) -> None:
        self.switch = ctypes.create_string_buffer(2)

    def __call__(self) -> bool:
        return bool(self.switch.value)

    def cancel(self) -> None:
        self.switch.value = b"1"
