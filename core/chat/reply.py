"""Separates a model's reasoning from its answer, wherever the stream happens to be cut."""

from dataclasses import dataclass

from core.chat.message import Message
from core.engine.protocol import THINK_CLOSE, THINK_OPEN, Ending, Usage
from core.jobs import Event
from core.units import speed_text

ENDING_NOTES: dict[Ending, str] = {
    "stopped": "Stopped.",
    "limit": "The reply reached its token limit.",
    "context_full": "The context is full.",
}


@dataclass(frozen=True)
class ReplySoFar(Event):
    message: Message


def usage_text(usage: Usage) -> str:
    parts = [f"{usage.generated_tokens:,} token{'s' * (usage.generated_tokens != 1)}"]
    if usage.tokens_per_s:
        parts.append(f"{speed_text(usage.tokens_per_s)} tok/s")
    if usage.first_token_s is not None:
        parts.append(f"first token after {usage.first_token_s:.2f} s")
    parts.append(f"prompt {usage.prompt_tokens:,} ({usage.cached_tokens:,} cached)")
    return " · ".join(parts)


def summary_of(reply: Message) -> str:
    """The figures under a reply that is over, and why it ended if that was not its own choice."""
    note = ENDING_NOTES.get(reply.ending, "") if reply.ending else "Interrupted."
    return " · ".join(filter(None, [note.rstrip("."), usage_text(reply.usage) if reply.usage else ""]))


class ReplyParser:
    def __init__(self, *, starts_in_reasoning: bool) -> None:
        self.reasoning = self.text = ""
        self.is_in_reasoning = starts_in_reasoning
        self._held = ""

    def feed(self, generated: str, *, is_last: bool = False) -> None:
        """`reasoning` and `text` only ever grow: what may be the start of a tag is held back."""
        self._held += generated
        while self._held and self._advance(is_last):
            pass

    def _advance(self, is_last: bool) -> bool:
        """Consume from the held text. Returns whether to go on."""
        if self.is_in_reasoning:
            thought, tag, rest = self._held.partition(THINK_CLOSE)
            if not tag and not is_last:
                start = thought.rfind("<")
                thought = thought[:start] if start >= 0 and THINK_CLOSE.startswith(thought[start:]) else thought
            # Trailing blanks wait too: they are dropped if the tag follows.
            thought = thought.rstrip()
            self._held = rest if tag else self._held[len(thought) :]
            self.reasoning += thought if self.reasoning else thought.lstrip()
            self.is_in_reasoning = not tag
            return bool(tag)
        if not self.text:
            opening = self._held.lstrip()
            for tag in (THINK_OPEN, THINK_CLOSE):
                if opening.startswith(tag):
                    self._held, self.is_in_reasoning = opening[len(tag) :], tag == THINK_OPEN
                    return True
                if tag.startswith(opening) and not is_last:
                    return False
            self._held = opening
        self.text += self._held
        self._held = ""
        return False
