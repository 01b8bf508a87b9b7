from dataclasses import dataclass
from typing import Literal

from core.engine.protocol import Image


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    text: str
    reasoning: str = ""
    images: tuple[Image, ...] = ()
