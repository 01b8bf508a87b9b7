"""What the Lab found out about files on this computer, for later plans to respect."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from core.models.model_file import ModelFile
from core.options import Overrides

_TIED_TO_CONTEXT = ("n_cpu_moe", "cpu_moe", "moe_cache_mib", "n_gpu_layers", "cache_type_k", "cache_type_v")


@dataclass(frozen=True)
class Ceiling:
    safe_context: int
    first_slow: int
    limits_bytes: Mapping[str, int]
    """What the safe context takes, by device. Other settings are held to the same."""


@dataclass(frozen=True)
class Tuning:
    context: int
    site: str
    overrides: Overrides

    def at(self, context: int) -> dict[str, Any]:
        """The best placement for one context says nothing of another."""
        is_same = context == self.context
        return {name: value for name, value in self.overrides.items() if is_same or name not in _TIED_TO_CONTEXT}


Finding = Ceiling | Tuning


@dataclass(frozen=True)
class Findings:
    by_file: Mapping[tuple[str, int, type[Finding]], Finding] = field(default_factory=dict)
    """By MODEL string, size and kind: a file can be replaced under its name."""

    def ceiling_for(self, file: ModelFile) -> Ceiling | None:
        found = self.by_file.get((file.model, file.size_bytes, Ceiling))
        return found if isinstance(found, Ceiling) else None

    def tuning_for(self, file: ModelFile) -> Tuning | None:
        found = self.by_file.get((file.model, file.size_bytes, Tuning))
        return found if isinstance(found, Tuning) else None
