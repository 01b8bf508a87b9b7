"""Where Ridgeline keeps things."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def home() -> Path:
    return Path(os.environ.get("RIDGELINE_HOME") or platformdirs.user_data_dir("ridgeline", appauthor=False)).absolute()


def models_folder() -> Path:
    return home() / "models"


def cache_folder() -> Path:
    """Holds only what can be made again."""
    return home() / "cache"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` if the block succeeds, so no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
