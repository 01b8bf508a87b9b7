"""How an option is declared: once, as a dataclass field that also knows its flags, help and limits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar

from core.errors import RidgelineError

T = TypeVar("T")
Overrides: TypeAlias = Mapping[str, Any]
"""Values that the user fixed, by field name."""
NO_OVERRIDES: Overrides = MappingProxyType({})


@dataclass(frozen=True)
class Option:
    flags: tuple[str, ...]
    label: str
    help: str
    kind: type
    choices: tuple[str, ...] = ()
    limits: tuple[float, float] = (-math.inf, math.inf)
    off_flag: str | None = None
    words: Mapping[str, int] = field(default_factory=dict)
    """Words that llama.cpp accepts in place of a number."""

    @property
    def long_flag(self) -> str:
        return next(flag for flag in self.flags if flag.startswith("--"))

    def parse(self, text: str) -> Any:
        if text in self.words:
            return self.words[text]
        if self.choices:
            if text.lower() not in self.choices:
                raise RidgelineError(f"{self.long_flag} must be one of {', '.join(self.choices)}, not {text!r}.")
            return text.lower()
        if self.kind is str:
            return text
        low, high = self.limits
        try:
            number = self.kind(text)
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            what = "a whole number" if self.kind is int else "a number"
            raise RidgelineError(f"{self.long_flag} must be {what} from {low:,} to {high:,}, not {text!r}.")
        return number

    def arguments(self, value: Any) -> list[str]:
        """This value as llama-server takes it."""
        if self.kind is bool:
            return [self.long_flag] if value else [self.off_flag] if self.off_flag else []
        return [] if value is None else [self.long_flag, str(value)]


def option(default: T, flags: str, label: str, help: str, kind: type | None = None, **rules: Any) -> T:
    declared = Option(tuple(flags.split()), label, help, kind or type(default), **rules)
    return field(default=default, metadata={"option": declared})


def options_of(declaring_class: Any) -> dict[str, Option]:
    return {member.name: member.metadata["option"] for member in fields(declaring_class)}
