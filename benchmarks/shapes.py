"""Full-size model files for the benchmarks."""

import os
from pathlib import Path

from tests.support import random_models


def shape_file(folder: Path, recipe: str) -> Path:
    """A recipe is SHAPE[:DENSE[:EXPERTS]], or the path of a GGUF file."""
    if Path(recipe).is_file():
        return Path(recipe)
    path = random_models.write(folder / "shape.gguf", *recipe.split(":"))
    with path.open("r+b") as file:
        os.fsync(file.fileno())  # Or the writing would go on during the measurement.
    return path
