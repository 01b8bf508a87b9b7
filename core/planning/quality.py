"""Quality as a fraction of the original model's: published, or estimated from bits per weight."""

import math

from core.models import names
from core.models.model_file import ModelFile
from core.planning.speed import Basis

# A curve through the 30 published points of Qwen3.5-35B-A3B.
_REFERENCE_PARAMETERS = 34.66e9
_FLOOR_LOSS, _LOSS_AT_TWO_BITS, _DECAY_PER_BIT = 0.005, 0.112, 1.6
_MOST_BITS_OVER_NAME = 0.75
"""The weakest tensors set the quality: no published 2-bit file reaches 96 %, however large its other parts."""
_BITS_PER_HALVING = 0.25
"""Smaller models suffer more from quantization. This figure is an assumption, not a fit."""


def quality_of(file: ModelFile) -> tuple[float, Basis]:
    return (file.quality, "published") if file.quality else (estimated_quality(file), "estimated")


def estimated_quality(file: ModelFile) -> float:
    if file.shape.layer_bits > 15:
        return 1.0
    halvings = max(math.log2(_REFERENCE_PARAMETERS / max(file.shape.parameters, 1)), 0)
    bits = min(file.shape.layer_bits, (names.nominal_bits(file.model) or math.inf) + _MOST_BITS_OVER_NAME)
    bits -= _BITS_PER_HALVING * halvings
    return max(1 - _FLOOR_LOSS - _LOSS_AT_TWO_BITS * math.exp(-_DECAY_PER_BIT * (bits - 2)), 0.0)
