"""How set-up talks: to standard error, so that a command's own output stays clean."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path


class SetupError(Exception):
    """Set-up cannot go on. The message says what to do."""


def say(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def run_quietly(command: Sequence[str | Path], folder: Path) -> None:
    """Run a command, showing its output only if it fails."""
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise SetupError(
            f"{result.stdout[-2000:]}{result.stderr[-2000:]}\nSet-up failed. Run the command again to retry."
        )
