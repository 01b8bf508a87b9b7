"""Data that ships with Ridgeline. README.md in this folder credits its sources."""

import csv
import json
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent


def table(name: str) -> list[dict[str, str]]:
    with (FOLDER / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def document(name: str) -> Any:
    return json.loads((FOLDER / name).read_text(encoding="utf-8"))
